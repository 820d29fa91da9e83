"""One decoder for each image format. A decoder is imported by the first file that needs it."""
