"""What was photographed: a model of cameras and points, its readers, lenses, photos and masks."""
