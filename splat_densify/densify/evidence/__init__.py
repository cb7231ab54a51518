"""What each rendering says about the Gaussians. It is read in every step, and never waits for a device."""
