"""Benchmarks of what the trainer learns, and how quickly. docs/results.md has their figures."""
