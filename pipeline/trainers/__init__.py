"""Batches, and the forms in which trainers take them."""
