"""Plug-ins that put a gate inside other people's trainers. Each needs its own extra, and none is imported here."""
