"""`ns-train splatfacto-score`. Only nerfstudio loads this package, through the entry point in `entry.py`."""
