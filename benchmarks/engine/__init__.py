"""The engine's benchmark. docs/reference/benchmarks.md has the method and the figures."""
