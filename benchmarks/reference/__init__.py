"""Scripts that run with nnU-Net itself on their path; see `benchmarks.comparison`."""
