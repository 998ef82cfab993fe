"""Delivery goals on simulated job boards. Run `python -m benchmarks.delivery --help`."""
