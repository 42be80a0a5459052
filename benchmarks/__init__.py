"""Races against other packages. Run `python -m benchmarks`; docs/benchmarks.md has the method."""
