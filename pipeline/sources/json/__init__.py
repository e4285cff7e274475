"""Reading JSON and JSON Lines files."""
