"""What can be checked on every page without training: links, sweep files and commands."""

import argparse
import re
import shlex
from urllib.parse import unquote, urlsplit

import pytest
import yaml

from harness.manual import DOCS, PAGES, README, REPOSITORY, blocks_in, name_of, tokens_of
from seedsweep_cli.main import make_parser
from seedsweep_core.spec import Experiment, SweepSpec
from seedsweep_core.sweep_file import load_sweep

PARSER = make_parser()
(COMMANDS,) = (a.choices for a in PARSER._actions if isinstance(a, argparse._SubParsersAction))
A_SCRIPT = {"command": ["true"], "metrics": [{"name": "score", "goal": "max"}]}


def blocks(*languages):
    return [
        pytest.param(block.text, id=name_of(page))
        for page in PAGES
        for block in blocks_in(page.read_text())
        if block.language in languages
    ]


def links_of(page):
    """The file and the anchor of each link that stays in the repository."""
    for token in tokens_of(page.read_text()):
        for child in token.children or ():
            url = urlsplit(child.attrGet("href") or child.attrGet("src") or "")
            if not url.scheme and (url.path or url.fragment):
                yield (page.parent / unquote(url.path or page.name)).resolve(), url.fragment


def anchors_of(page):
    """As GitHub makes them from headings."""
    tokens = tokens_of(page.read_text())
    headings = (tokens[n + 1].content for n, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "CHANGELOG.md"], ids=name_of)
def test_links_resolve(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert not set(DOCS.rglob("*.md")) - {file for file, _ in links_of(README)}


def as_whole_sweep(part):
    """Pages show a whole sweep, its spec, experiments or fields of one. None for other YAML."""
    if isinstance(part, list):
        return as_whole_sweep({"experiments": part}) if {"model", "command"} & {*part[0]} else None
    if "kind" in part:
        return part if part["kind"] == "SeedSweep" else None
    if part.keys() & {"spec", *(fields_of(SweepSpec) - fields_of(Experiment))}:
        spec = {"seeds": {"count": 1}, "experiments": [A_SCRIPT]} | part.get("spec", part)
        head = {"apiVersion": "seedsweep.dev/v1alpha1", "kind": "SeedSweep"}
        return head | {"metadata": {"name": "docs"}, "spec": spec}
    return as_whole_sweep([A_SCRIPT | part]) if part.keys() & fields_of(Experiment) else None


def fields_of(model):
    return {field.alias or name for name, field in model.model_fields.items()}


SWEEPS = [
    pytest.param(sweep, id=each.id)
    for each in blocks("yaml")
    for part in yaml.safe_load_all(each.values[0])
    if (sweep := as_whole_sweep(part))
]


@pytest.mark.parametrize("sweep", SWEEPS)
def test_sweeps_follow_the_spec(sweep, tmp_path):
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    assert load_sweep(tmp_path / "sweep.yaml").spec.experiments


@pytest.mark.parametrize("script", blocks("sh", "console"))
def test_commands_have_only_options_that_exist(script):
    script = script.replace("$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT", "0/1")
    for line in re.findall(r"^(?:\$ )?seedsweep ([^|&;>\n]*)", script.replace("\\\n", ""), re.M):
        assert PARSER.parse_args(shlex.split(line.partition(" -- ")[0], comments=True)).main


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_has_every_option_of_every_command(command):
    text = (DOCS / "reference/commands.md").read_text()
    sections = dict(part.split("\n", 1) for part in text.split("\n## "))
    own, shared = sections[command], sections["Shared options"]
    if "cluster options" in " ".join(own.split()):
        own += shared[shared.index("cluster options") :]
    named = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", own))
    options = [action.option_strings for action in COMMANDS[command]._actions]
    assert {spellings[-1] for spellings in options if spellings} - {"--help"} <= named
    assert not [each for spellings in options[1:] for each in spellings if each not in own + shared]
