"""TRL's `GRPOTrainer` with a gate inside. It needs the `trl` extra."""

from pipeline.integrations.hooks import importing

with importing("trl"):
    from pipeline.integrations.trl.trainer import AdmitGRPOTrainer

__all__ = ["AdmitGRPOTrainer"]
