"""The programs behind docs/performance.md. Run one from a clone: `uv run python -m benchmarks.NAME --help`."""
