"""What each subcommand of pn-client does once its options are read."""
