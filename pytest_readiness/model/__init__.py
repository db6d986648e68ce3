"""The cluster, its limits and the results, as data. Nothing here does I/O."""
