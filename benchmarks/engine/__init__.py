"""The engine's benchmark. docs/benchmarks.md has the method and the figures."""
