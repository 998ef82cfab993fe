"""Bundles: their manifest and graphs, the models folder, and which version serves."""
