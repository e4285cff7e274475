"""Settings as people type them, in Hydra's override grammar."""

import os
from collections.abc import Sequence

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString, Transformer
from hydra.errors import HydraException

from pipeline.errors import Refused

_TEXT = (
    "input.path",
    "output.dir",
    "where",
    "input.path_fields",
    "input.default_reason",
    "input.order_by",
    "input.scorer",
    "ray.address",
)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _as_text(key: str, value: str, sweeping: bool) -> str:
    """Quote a path, pattern or predicate, which may hold brackets, commas or `=`, or look like a number."""
    is_path = key in ("input.path", "output.dir")
    if is_path and os.path.exists(value):
        value = value.replace("${", "\\${")
    elif value == "null" or (value == "false" and key.startswith("input.columns.")):
        return value
    elif value.startswith(("'", '"', "[", "choice(")) or (sweeping and "," in value):
        try:
            parsed = OverridesParser.create().parse_override(f"key={value}")
        except HydraException:
            pass
        else:
            if parsed.is_choice_sweep() and value.startswith("choice("):
                return ",".join(quoted(str(choice)) for choice in parsed.sweep_iterator(Transformer.encode))
            if parsed.is_sweep_override() or isinstance(parsed.value(), str) or key == "input.path":
                return value
    if key == "input.path" and value.startswith("[") and value.endswith("]") and not os.path.exists(value):
        return f"[{','.join(_as_text(key, item.strip(), False) for item in value[1:-1].split(','))}]"
    return quoted(value)


def normalise(overrides: Sequence[str], config_groups: Sequence[str], *, sweeping: bool) -> list[str]:
    """Each key is set whether or not a config file lists it. Validation says which keys exist."""
    normal = []
    for override in overrides:
        written, equals, value = override.partition("=")
        key = written.lstrip("+~")
        if key.startswith(("hydra.", "hydra/")) or key.partition("@")[0] in config_groups or written.startswith("~"):
            normal.append(override)
        elif not equals:
            raise Refused(f"{override} is not a setting. Settings are key=value, as in input.path={override}")
        else:
            is_text = key in _TEXT or key.startswith("input.columns.")
            normal.append(f"++{key}={_as_text(key, value, sweeping) if is_text else value}")
    return normal
