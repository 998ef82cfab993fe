"""The commands of pn-trainer."""
