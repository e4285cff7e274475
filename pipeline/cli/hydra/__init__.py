"""Composing settings with Hydra."""
