import time
from types import SimpleNamespace

import pytest


@pytest.fixture
def clock(monkeypatch):
    """A monotonic clock that moves only when a test adds to `now`."""
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    return clock
