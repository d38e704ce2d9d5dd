"""What lies behind SpectralAugmentation and SpectralDistance: candidate pairs, eigenpairs and the budgeted ascent."""
