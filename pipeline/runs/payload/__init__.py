"""The second pass: reading whole records back from the input, in any order, and copying them into `admitted/`."""
