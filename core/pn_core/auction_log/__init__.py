"""The auction log: writing it, reading it and replaying it."""
