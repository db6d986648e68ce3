"""The chaos scorecard, beside reimplementations of two published methods: `python -m benchmarks.isolation`."""
