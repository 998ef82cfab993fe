"""Delivery goals: what they ask, the ledger of exposure, and the steering that meets them."""
