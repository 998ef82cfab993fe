"""Auctions to learn from: simulated markets and bid logs."""
