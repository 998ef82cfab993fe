"""Labels: how they are checked, stored, matched to a spec, and asked for."""
