"""The ranked format: one bid for each candidate, and positions that go down a ranking."""
