"""Learning on dynamic graphs under distribution shift."""
