"""A writer for each reader."""
