"""The sentences that the report and the terminal show. They word results, and decide nothing.

`findings` puts them in order. The fixed headings and captions of the page are in ../templates.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    topic: str
    text: str
    warning: bool = False
