"""Judging a bundle: the baselines, the audit and the gates."""
