"""One module for each `admit` command."""
