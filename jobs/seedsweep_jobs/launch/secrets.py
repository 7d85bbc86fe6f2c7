"""Masks the values of secret variables in text that is shown or stored."""

import base64
import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

MASK = "***"
# A shorter value, such as `1`, is masked only where it stands alone, or no log could be read.
_SHORTEST_ANYWHERE = 4


class Secrets:
    def __init__(self) -> None:
        self._forms: list[str] = []

    def add(self, values: Iterable[str]) -> None:
        """Each line of a value is also masked by itself, because output is handled line by line."""
        for value in values:
            lines = [line.strip() for line in value.splitlines()]
            texts = {value.strip(), *(line for line in lines if re.search(r"\w", line))} - {""}
            forms = {form for text in texts for form in _spellings(text)}
            self._forms = sorted(forms.union(self._forms), key=len, reverse=True)

    def mask(self, text: str) -> str:
        for form in self._forms:
            if len(form) >= _SHORTEST_ANYWHERE:
                text = text.replace(form, MASK)
            elif form in text:
                text = re.sub(rf"(?<![\w.]){re.escape(form)}(?!\.?\w)", MASK, text)
        return text


def _spellings(text: str) -> set[str]:
    """The text itself, and its escaped forms in an exception, JSON, a URL or an HTTP header."""
    raw = text.encode(errors="surrogateescape")
    return {
        raw.decode(errors="replace"),
        repr(text)[1:-1],
        repr(raw + b'"')[2:-2],  # With an escape before each apostrophe.
        json.dumps(text)[1:-1],
        quote(raw),
        quote(raw, safe=""),
        quote_plus(raw),
        base64.b64encode(raw).decode().rstrip("="),
    }
