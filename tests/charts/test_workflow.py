"""The release workflow, as far as it can be checked without GitHub."""

import pytest
import yaml

from harness import tools
from harness.cluster.release import CHART

WORKFLOW = tools.REPO / ".github/workflows/release.yml"


def test_actionlint_finds_nothing():
    try:
        actionlint = tools.conda_bin("actionlint", "actionlint") / "actionlint"
    except tools.UnavailableError as reason:
        pytest.skip(str(reason))
    assert tools.run(actionlint, WORKFLOW) == ""


def test_it_builds_each_image_that_the_chart_names():
    builds = yaml.safe_load(WORKFLOW.read_text())["jobs"]["images"]["strategy"]["matrix"]["include"]
    helpers = (CHART / "templates/_helpers.tpl").read_text()
    assert len(builds) == helpers.count('include "seedsweep.image"')
    for build in builds:
        assert f'"seedsweep.image" (list . "{build["name"]}")' in helpers
        assert (tools.REPO / f"images/{build['file']}.Containerfile").exists()
        assert (tools.REPO / f"images/locks/{build['lock']}.txt").exists()


def test_every_other_job_waits_for_the_tests():
    jobs = yaml.safe_load(WORKFLOW.read_text())["jobs"]
    tests = jobs.pop("test")
    assert tests["steps"][-1] == {"run": "CI=false make test"}
    assert not {"if", "continue-on-error", "permissions"} & tests.keys()
    waiting = {"test"}
    for name, job in jobs.items():
        needs = [job["needs"]] if isinstance(job["needs"], str) else job["needs"]
        assert waiting.intersection(needs) and "if" not in job, name
        waiting.add(name)
