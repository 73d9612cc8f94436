"""What runs the user's own Python in supervised workers. See docs/architecture.md."""
