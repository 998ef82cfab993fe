"""Rules of fairness, and simulated labellers who answer by them."""
