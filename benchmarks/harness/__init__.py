"""What the benchmarks share: starting programs and clusters, loading them, and printing figures."""
