"""Each module here has a list `BENCHMARKS`, which the harness finds by itself."""
