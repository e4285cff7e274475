"""Where the configs and the sample are: inside the package once installed, and beside it in a checkout."""

from pathlib import Path
from typing import Literal

_IN_CHECKOUT = {"configs": "configs", "sample": "data/sample"}


def package_data(name: Literal["configs", "sample"]) -> Path:
    """The folder that holds Admit's own configs, or its sample."""
    package = Path(__file__).parent.parent
    return package / name if (package / name).is_dir() else package.parent / _IN_CHECKOUT[name]
