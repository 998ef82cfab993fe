"""Many training runs at once: sweeps, and the paper's experiments."""
