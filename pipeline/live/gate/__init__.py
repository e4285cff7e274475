"""`Gate`: a policy inside a live training loop."""

from pipeline.live.gate.gate import Gate

__all__ = ["Gate"]
