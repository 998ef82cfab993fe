"""Learns a preference and an auction within it, and exports them as a bundle."""
