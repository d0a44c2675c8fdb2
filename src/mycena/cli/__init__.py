"""The `mycena` command: one module for each subcommand."""
