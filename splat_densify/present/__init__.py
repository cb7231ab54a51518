"""Showing a trained scene: framing, cropping, films, the viewer, the page and the report."""
