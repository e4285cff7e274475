"""Readers. They extract raw values and locations, and leave validation to the stages."""
