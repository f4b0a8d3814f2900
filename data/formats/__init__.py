"""A reader for each format, and what they share: finding files, pairing them with images, and validation."""
