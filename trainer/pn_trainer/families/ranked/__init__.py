"""The ranked family: it learns how bids are distributed, and ranks by their virtual values."""
