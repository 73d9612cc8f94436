"""The layouts of well-known data sets. Each has `make(dir)` and `reference(dir, ...)`."""
