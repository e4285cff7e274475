"""The one place that touches Ray's private API. It is used only while Admit starts a cluster of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.errors import Refused


@contextmanager
def without_metadata_lookup() -> Iterator[None]:
    """Nodes that start in this block have no API server, which asks for cloud metadata even with its dashboard off."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        from ray._private.node import Node

        start_api_server = Node.start_api_server
    except (ImportError, AttributeError):
        raise Refused(
            "Admit can't start this version of Ray without its cloud metadata lookup. "
            "Start a cluster yourself and set ray.address=auto, or use engine=local."
        ) from None
    Node.start_api_server = lambda *_, **__: None
    try:
        yield
    finally:
        Node.start_api_server = start_api_server
