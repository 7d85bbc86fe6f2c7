"""Sizes in bytes, as people write and read them."""

import re
from typing import Any

_PREFIXES = "KMGT"


def parse_size(size: Any) -> Any:
    """Text such as 500Mi or 2GB becomes bytes. Anything else is returned as it is."""
    if not isinstance(size, str):
        return size
    found = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?(?:([kKMGT])(i?))?B?", size)
    if not found:
        raise ValueError(f"'{size}' is not a size; write bytes, or 500Mi, 2Gi, 2GB")
    power = _PREFIXES.index(found[2].upper()) + 1 if found[2] else 0
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def size_text(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_PREFIXES))
    return f"{size / 1024**power:,.1f} {_PREFIXES[power - 1]}iB" if power else f"{size} B"
