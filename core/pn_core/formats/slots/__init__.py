"""The slots format: a price for each slot, shares of the slots, and a draw."""
