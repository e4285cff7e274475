"""Telling a conversation that outgrew the model's context from a provider's outage, by the error's words."""

import re

# The names of clients' exceptions, and then what each provider or server says.
_OVERFLOW = re.compile(
    r"Context(Window|Length)Exceeded|OverlongPrompt|context_length_exceeded"
    r"|exceeds? the (context window|maximum number of tokens)|maximum (context|model|prompt) length"
    r"|prompt is too long|reduce the length of the messages|request[ _](entity )?too[ _]large"
    r"|exceeds? (the available )?context (limit|size)|input is too long|longer than the model's context length",
    re.IGNORECASE,
)
# OpenAI says "Request too large" of a rate limit, too.
_RATE_LIMIT = re.compile(r"rate.?limit|tokens per min", re.IGNORECASE)


def is_context_overflow(error: str) -> bool:
    """Whether an error's type and message say that the prompt didn't fit the model's context."""
    return _OVERFLOW.search(error) is not None and _RATE_LIMIT.search(error) is None
