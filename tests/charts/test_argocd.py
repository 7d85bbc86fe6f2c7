"""The health check for Argo CD, run by Lua on statuses that the operator's model accepts."""

import json

import pytest
import yaml

from harness import tools
from harness.cluster.release import CHART
from seedsweep_core.spec import GROUP, KIND
from seedsweep_core.status import EXPECTATIONS_MET, Condition


def as_lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {as_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(map(as_lua, value)) + "}"
    return json.dumps(value)


def status(holds, generation=2, met=None):
    states = {kind: str(kind == holds) for kind in ("Waiting", "Suspended", "Complete", "Failed")}
    states |= {EXPECTATIONS_MET: met} if met else {}
    conditions = [
        Condition(
            type=kind,
            status=state,
            reason="Reason",
            message=f"why {kind}",
            observed_generation=generation,
            last_transition_time="2026-01-01T00:00:00Z",
        ).model_dump()
        for kind, state in states.items()
    ]
    fields = {"observedGeneration": generation, "phase": "Training", "conditions": conditions}
    return {"status": fields}


@pytest.mark.parametrize(
    ("sweep", "health"),
    [
        ({}, "Progressing: The operator has not seen this spec yet."),
        (status("Complete", generation=1), "Progressing: The operator has not seen this spec yet."),
        (status(None), "Progressing: Training"),
        (status("Waiting"), "Progressing: why Waiting"),
        (status("Suspended"), "Suspended: why Suspended"),
        (status("Complete"), "Healthy: why Complete"),
        (status("Failed"), "Degraded: why Failed"),
        (status(None, met="Unknown"), "Progressing: Training"),
        (status("Complete", met="True"), "Healthy: why Complete"),
        (status("Complete", met="False"), "Degraded: why ExpectationsMet"),
        (status("Complete", met="Unknown"), "Degraded: why ExpectationsMet"),
        (status("Failed", met="False"), "Degraded: why Failed"),
    ],
)
def test_health(sweep, health):
    try:
        lua = tools.conda_bin("lua", "lua") / "lua"
    except tools.UnavailableError as reason:
        pytest.skip(str(reason))
    patch = yaml.safe_load((CHART / "examples/argocd-cm.yaml").read_text())
    check = patch["data"][f"resource.customizations.health.{GROUP}_{KIND}"]
    program = f"""
        obj = {as_lua({"metadata": {"generation": 2}} | sweep)}
        local health = (function() {check} end)()
        io.write(health.status, ": ", health.message)
    """
    assert tools.run(lua, "-", input=program) == health
