"""Making the best file that fits a size: which Gaussians to keep, how finely, and tuning them."""
