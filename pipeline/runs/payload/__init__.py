"""The second pass: copying admitted records into `admitted/`."""
