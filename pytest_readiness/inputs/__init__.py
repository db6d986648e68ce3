"""Finding and loading cluster files and profiles."""
