"""Reading and writing bid files and label files."""
