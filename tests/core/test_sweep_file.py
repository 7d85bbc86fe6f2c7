import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.project import sweep_of
from seedsweep_core.errors import InputError
from seedsweep_core.sweep_file import load_sweep, parse_sweep
from seedsweep_core.values import as_text, canonical, fill

HEAD = "apiVersion: seedsweep.dev/v1alpha1\nkind: SeedSweep\nmetadata: {name: test}\n"


@pytest.fixture
def load(tmp_path):
    def from_text(spec, head=HEAD, encoding="utf-8"):
        (tmp_path / "sweep.yaml").write_text(f"{head}spec:\n{spec}", encoding)
        return load_sweep(tmp_path / "sweep.yaml")

    return from_text


def with_value(text):
    return f"  seeds: {{count: 1}}\n  experiments:\n  - params:\n      x: {text}\n"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("1e-3", 0.001),
        ("1.0", 1),
        ("1e3", 1000),
        ("1_000", 1000),
        ("0x10", 16),
        ("-.5", -0.5),
        ("'1e-3'", "1e-3"),
        ("2020-01-01", "2020-01-01"),
        ("1:30", "1:30"),
        ("True", True),
        ("!!str 10", "10"),
        ("{b: 2.0, a: [1.0], c: null}", {"a": [1], "b": 2}),
    ],
)
def test_values_are_read_as_kubectl_reads_them(load, written, meant):
    value = load(with_value(written)).spec.experiments[0].params["x"]
    assert json.dumps(value) == json.dumps(meant)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (with_value("no"), "line 8: kubectl reads no as a boolean"),
        (with_value("{n: 3}"), "write 'n' in quotes"),
        (with_value("010"), "octal"),
        (with_value(".inf"), "not a finite number"),
        (with_value("[1, null]"), r"spec.experiments\[0\].params.x: a value is empty"),
        (with_value("1\n      x: 2"), "line 9: 'x' is given twice"),
        (with_value("&a [*a]"), "levels"),
        (with_value("[1"), "not valid YAML"),
        ("  seeds: {list: [1, 2, 1]}\n  experiments: [{}]", r"spec.seeds: duplicate seeds \[1\]"),
        ("  seeds: {count: 0}\n  experiments: [{}]", "spec.seeds.count: .* found 0"),
        ("  seeds: {count: 1e9}\n  experiments: [{}]", "less than or equal to 100000"),
        ("  seeds: {count: 2, list: [1]}\n  experiments: [{}]", "give either"),
        ("  seeds: 100\n  experiments: [{}]", "spec.seeds: give either `count: 100`"),
        ("  seeds: {count: 1}", "spec.experiments: this field is required"),
        ("  seeds: {count: 1}\n  experiments: [{modle: a}]", r"\[0\]: .*Did you mean 'model'"),
        ("  seeds: {count: 1}\n  experiments: [{timeout: soon}]", "not a duration"),
        ("  seeds: {count: 1}\n  experiments: [{command: python a.py}]", r"as in \[python, "),
        ("  seeds: {count: 1}\n  experiments: {model: a}", r"valid list.*put it in \[brackets\]"),
        ("  until: ranked", "spec: unknown field 'until'. It belongs in `spec.seeds`.$"),
        ("  seeds: {count: 1}\n  experiments: [{lr: 1}]", "A parameter goes under `params`"),
        ("  expect: [{metrics: a}]", "Did you mean 'metric'"),
        (with_value('"acc: (\\S+)"'), "(?s)in line 8.*backslash in single quotes"),
        (
            "  seeds: {count: 1}\n  experiments: [{metrics: [{name: a, goal: max, pattern: x}]}]",
            "pattern: 'x' has 0 groups",
        ),
        ("  experiments: [{metrics: [{name: a, goal: max, label: a, file: f}]}]", "one source"),
        ("  experiments: [{metrics: [{name: a, goal: max, label: ':'}]}]", "no letter or digit"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, spec, message):
    with pytest.raises(InputError, match=message):
        load(spec)


def test_an_alias_bomb_is_refused(load):
    levels = ", ".join(f"&a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12))
    with pytest.raises(InputError, match="more than 500,000 values"):
        load(with_value(f"[&a0 1, {levels}]"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_documents_anchors_and_encodings(load, encoding):
    head = "---\nkind: PersistentVolumeClaim\n---\n" + HEAD
    spec = "  seeds: {count: 1}\n  experiments:\n  - &a {name: é, timeout: 1h30m}\n"
    first, second = load(spec + "  - {<<: *a, name: b}\n---\n", head, encoding).spec.experiments
    assert (first.name, second.name, second.timeout) == ("é", "b", 5400)


def test_env_is_a_mapping_or_a_list():
    forms = ({"A": 1.0}, [{"name": "A", "value": "1"}])
    first, second = parse_sweep(sweep_of(*({"env": env} for env in forms))).spec.experiments
    assert first.env == second.env


scalars = st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e30, 1e30) | st.text()
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6
)


@given(values)
def test_a_value_survives_the_trip_through_the_api(value):
    sent = json.dumps(canonical(value), sort_keys=True)
    assert as_text(canonical(json.loads(sent))) == as_text(canonical(value))


@given(st.text())
def test_a_parameters_text_is_never_expanded_again(text):
    filled = fill("<$(a)|$$(a)|$(b)>", {"a": f"$(seed){text}", "seed": 1})
    assert filled == f"<$(seed){text}|$(a)|$(b)>"
