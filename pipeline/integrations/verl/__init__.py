"""A sampler and agent loops that put a gate inside verl's trainer. They need the `verl` extra."""

from pipeline.integrations.hooks import importing

with importing("verl"):
    from pipeline.integrations.verl.agent_loops import AdmitSingleTurnAgentLoop, AdmitToolAgentLoop
    from pipeline.integrations.verl.endings import RecordsEnding
    from pipeline.integrations.verl.sampler import AdmitSampler

__all__ = ["AdmitSampler", "AdmitSingleTurnAgentLoop", "AdmitToolAgentLoop", "RecordsEnding"]
