"""Reads the manual's Markdown, and follows its examples as a reader would.

A code block with `title="NAME"` is a file to save, or with the language `diff` an edit of that
file. Any other `sh` block is run, and each line of an `output` block must be in what it printed.
"""

import io
import os
import re
import subprocess
from contextlib import redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from markdown_it import MarkdownIt

from seedsweep_cli.main import main

REPOSITORY = Path(__file__).resolve().parents[2]
DOCS = REPOSITORY / "docs"
README = REPOSITORY / "README.md"
PAGES = [README, *sorted(DOCS.rglob("*.md")), *sorted(REPOSITORY.glob("examples/*/README.md"))]


class Block(NamedTuple):
    language: str
    title: str
    text: str


def name_of(page):
    return str(page.relative_to(REPOSITORY))


@cache
def tokens_of(text):
    return MarkdownIt("commonmark").enable("table").parse(text)


def blocks_in(text):
    for token in tokens_of(text):
        if token.type == "fence":
            language, title = re.fullmatch(r'(\S*)(?: title="(.+)")?', token.info).groups("")
            yield Block(language, title, token.content)


def save_files(text):
    for block in blocks_in(text):
        if block.title and block.language != "diff":
            _save(block)


def follow(text):
    """Works in the current folder, and returns what the last block of commands printed."""
    printed = ""
    for block in blocks_in(text):
        if block.language == "diff":
            _edit(block)
        elif block.title:
            _save(block)
        elif block.language == "sh":
            printed = "".join(map(run, block.text.splitlines()))
        elif block.language == "output":
            for line in block.text.splitlines():
                assert " ".join(line.split()) in " ".join(printed.split()), printed
    return printed


def run(line):
    """seedsweep itself runs in this process, which spares it the imports."""
    if not line.startswith("seedsweep "):
        return _bash(line)
    words = _bash(f"printf '%s\\0' {line}").split("\0")[1:-1]
    output, wide = io.StringIO(), patch.dict(os.environ, COLUMNS="800")
    with redirect_stdout(output), redirect_stderr(output), patch("signal.signal"), wide:
        status = main(words)
    assert status == 0, output.getvalue()
    return output.getvalue()


def _bash(line):
    return subprocess.run(
        ["bash", "-c", line], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def _save(block):
    Path(block.title).parent.mkdir(parents=True, exist_ok=True)
    Path(block.title).write_text(block.text)


def _edit(block):
    file, lines = Path(block.title), block.text.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    assert file.read_text().count(old) == 1
    file.write_text(file.read_text().replace(old, new))
