"""What runs the tasks of a pass over the input."""
