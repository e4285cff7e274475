"""Messages, tools and token sequences: Admit's one form of each, from and to other tools' shapes.

Importers, the Recorder and exports all convert through this package. It imports neither Polars nor pydantic, so that
worker processes start quickly.
"""
