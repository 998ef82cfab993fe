"""Families: the ways to learn a mechanism."""
