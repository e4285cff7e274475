"""The `admit` command."""
