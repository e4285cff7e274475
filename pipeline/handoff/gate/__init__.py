"""`Gate`: a policy inside a live training loop."""

from pipeline.handoff.gate.gate import Gate

__all__ = ["Gate"]
