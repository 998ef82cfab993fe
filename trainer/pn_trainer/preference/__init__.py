"""What people find fair: the learned scorer, simulated labellers and what to ask them."""
