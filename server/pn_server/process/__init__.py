"""The server's processes: workers, health, metrics and logs."""
