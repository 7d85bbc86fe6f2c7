"""The CustomResourceDefinition, made from the pydantic models of the spec and the status."""

from typing import Any

from pydantic import BaseModel

from seedsweep_core.spec import GROUP, KIND, MAX_EXPERIMENTS, MAX_RUNS, VERSION, SweepSpec
from seedsweep_core.status import Status
from seedsweep_core.sweep_object import PLURAL, Manifest

UNTYPED = "x-kubernetes-preserve-unknown-fields"
_KEPT = ("type", "description", "enum", "format", "pattern", "required", "default")
_BOUNDS = ("minimum", "maximum", "minItems", "maxItems", "minLength", "maxLength")
_COLUMNS = [
    {"name": "Phase", "type": "string", "jsonPath": ".status.phase"},
    {"name": "Done", "type": "string", "jsonPath": ".status.progress"},
    {"name": "Failed", "type": "integer", "jsonPath": ".status.runs.failed"},
    {"name": "Left", "type": "string", "jsonPath": ".status.timeLeft"},
    {"name": "Score", "type": "string", "jsonPath": ".status.headline"},
    {
        "name": "Reason",
        "type": "string",
        "jsonPath": '.status.conditions[?(@.status=="True")].reason',
    },
    {"name": "Verdict", "type": "string", "jsonPath": ".status.verdict", "priority": 1},
    {"name": "Report", "type": "string", "jsonPath": ".status.report", "priority": 1},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]


def structural_schema(model: type[BaseModel]) -> Manifest:
    """The model's schema in the subset of OpenAPI that the API server takes."""
    schema = model.model_json_schema()
    return _convert(schema, schema.get("$defs", {}))


def _convert(node: Manifest, definitions: Manifest) -> Manifest:
    node = dict(node)
    if choices := node.pop("anyOf", None):
        [only] = [choice for choice in choices if choice.get("type") != "null"]
        node = only | node
    if reference := node.pop("$ref", None):
        node = definitions[reference.rpartition("/")[2]] | node
    converted = {key: node[key] for key in (*_KEPT, *_BOUNDS) if node.get(key) is not None}
    if "description" in converted:
        converted["description"] = " ".join(converted["description"].split())
    if "const" in node:
        converted["enum"] = [node["const"]]
    if "exclusiveMinimum" in node:
        converted |= {"minimum": node["exclusiveMinimum"], "exclusiveMinimum": True}
    if node.get("format") == "int64":  # bounds are floats, which cannot hold the largest int64
        converted.pop("maximum", None)
    if "items" in node:
        converted["items"] = _convert(node["items"], definitions)
    values = node.get("additionalProperties")
    if "properties" in node:
        fields = node["properties"].items()
        converted["properties"] = {name: _convert(each, definitions) for name, each in fields}
    elif isinstance(values, dict) and values:
        converted["additionalProperties"] = _convert(values, definitions)
    elif node.get("type", "object") == "object":
        converted[UNTYPED] = True
    return converted


def _without_defaults(node: Manifest) -> Manifest:
    """Removes the defaults, so that the stored object stays as its author wrote it."""
    bare: dict[str, Any] = {key: value for key, value in node.items() if key != "default"}
    for key in ("items", "additionalProperties"):
        if key in bare:
            bare[key] = _without_defaults(bare[key])
    if "properties" in bare:
        bare["properties"] = {k: _without_defaults(v) for k, v in bare["properties"].items()}
    return bare


def _rule(rule: str, message: str) -> Manifest:
    return {"x-kubernetes-validations": [{"rule": rule, "message": message}]}


def _spec_schema() -> Manifest:
    """CEL rules cannot read untyped values, so the prepare Job checks the size of a matrix."""
    spec = _without_defaults(structural_schema(SweepSpec))
    spec["description"] = "The experiments to train, and their seeds."
    count = "has(self.seeds.list) ? size(self.seeds.list) : self.seeds.?count.orValue(0)"
    spec |= _rule(
        f"size(self.experiments) * ({count}) <= {MAX_RUNS}",
        f"a sweep has at most {MAX_RUNS:,} runs; split it",
    )
    seeds = spec["properties"]["seeds"]
    seeds |= _rule("has(self.count) != has(self.list)", "give either count or list")
    spec["properties"]["expect"]["items"] |= _rule(
        "has(self.baseline) ? !has(self.min) && !has(self.max)"
        " : has(self.figure) && (has(self.min) || has(self.max))",
        "give either figure with min or max, or a baseline",
    )
    seeds["properties"]["list"]["x-kubernetes-list-type"] = "set"
    experiment = spec["properties"]["experiments"]["items"]
    experiment["anyOf"] = [{"required": [way]} for way in ("model", "command", "matrix", "params")]
    fields = experiment["properties"]
    fields["matrix"]["additionalProperties"] |= {"minItems": 1, "maxItems": MAX_EXPERIMENTS}
    fields["metrics"]["items"] |= _rule(
        "has(self.label) || has(self.pattern)"
        " ? has(self.label) != has(self.pattern)"
        " && !has(self.file) && !has(self.key) && !has(self.tag)"
        " : !(has(self.tag) && has(self.key))",
        "give one source: label, pattern, file with key, or tag",
    )
    return spec


def custom_resource_definition() -> Manifest:
    status = _without_defaults(structural_schema(Status))
    status["description"] = "The sweep's progress, its failures and its main statistics."
    schema = {
        "type": "object",
        "description": "Trains experiments under many seeds, and reports how their scores spread.",
        "required": ["spec"],
        "properties": {"spec": _spec_schema(), "status": status},
        **_rule("size(self.metadata.name) <= 63", "a sweep's name has at most 63 characters"),
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": _COLUMNS,
        "schema": {"openAPIV3Schema": schema},
    }
    short = ["sweep", "sweeps"]
    names = {"kind": KIND, "plural": PLURAL, "singular": KIND.lower(), "shortNames": short}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }
