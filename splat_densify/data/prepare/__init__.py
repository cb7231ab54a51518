"""Making a COLMAP dataset from photos or video. `pipeline.prepare` runs the steps; they need `capture`."""
