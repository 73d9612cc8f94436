"""The loader's benchmarks: see docs/performance.md."""
