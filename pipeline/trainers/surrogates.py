"""Half a surrogate pair, as in an emoji that was cut in two, is valid JSON but makes tokenizers raise."""

import re
from typing import Any

from pipeline.sources.json.text import encode

_ESCAPED_SURROGATE = re.compile(rb"(?<!\\)((?:\\\\)*)\\ud[89a-f][0-9a-f]{2}")


def encode_without_surrogates(value: Any) -> bytes:
    """One line of JSON, with U+FFFD for each half of a pair."""
    text = encode(value)
    return _ESCAPED_SURROGATE.sub(rb"\1\\ufffd", text) if b"\\ud" in text else text
