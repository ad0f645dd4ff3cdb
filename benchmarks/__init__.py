"""The programs behind docs/performance.md. From a clone: `uv run --group dev python -m benchmarks.NAME --help`."""
