"""Where the configs and the sample are: inside the package once installed, and beside it in a checkout."""

from pathlib import Path
from typing import Literal

_IN_CHECKOUT = {"configs": "configs", "sample": "data/sample"}


def shipped(name: Literal["configs", "sample"]) -> Path:
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / _IN_CHECKOUT[name]
