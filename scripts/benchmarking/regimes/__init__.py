"""The four kinds of run that users make, each beside gsplat and the last release."""
