"""Benchmarks of pn-server. From the checkout: python -m benchmarks.serving --help"""
