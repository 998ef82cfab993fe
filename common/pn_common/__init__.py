"""What every PreferenceNet command shares: errors, command-line plumbing and table files."""
