"""The link task: its samples and metrics, calibration, ranking and prediction."""
