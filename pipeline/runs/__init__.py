"""The run folder, and the job that writes it."""
