"""Spec files: what to auction, what bidders are worth, and what to train for."""
