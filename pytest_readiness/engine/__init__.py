"""A run's phases, from plan to verdict. Knows nothing of pytest."""
