"""The images' locked packages against pyproject.toml. `images/lock.sh` mends a failure here."""

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.tools import REPO
from seedsweep_core.values import digest
from seedsweep_jobs.prepare.planner import TRAINING_LIBRARIES

try:
    import tomllib
except ModuleNotFoundError:  # Python 3.10, where pytest brings this one
    import tomli as tomllib

EXTRAS = {"control": "operator"} | {
    f"{framework}-{device}": framework
    for framework in ("torch", "tensorflow")
    for device in ("cpu", "cuda")
}


def pins(lock):
    lines = (REPO / f"images/locks/{lock}.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


@pytest.mark.parametrize("lock", EXTRAS)
def test_a_lock_satisfies_the_project(lock):
    pyproject = tomllib.loads((REPO / "pyproject.toml").read_text())
    project = pyproject["project"]
    wanted = project["dependencies"] + project["optional-dependencies"][EXTRAS[lock]]
    for requirement in map(Requirement, wanted + pyproject["build-system"]["requires"]):
        assert pins(lock)[canonicalize_name(requirement.name)] in requirement.specifier


@pytest.mark.parametrize("lock", EXTRAS)
def test_a_lock_names_no_index_or_path(lock):
    text = (REPO / f"images/locks/{lock}.txt").read_text()
    assert "/" not in text.replace("images/lock.sh", "")


def test_each_image_has_the_torch_that_it_should():
    assert "torch" not in pins("control")
    assert pins("torch-cpu")["torch"].endswith("+cpu")
    assert pins("torch-cuda")["nvidia-cuda-runtime-cu12"].startswith("12.")


def test_tensorflow_has_cuda_12_3_and_the_same_versions_without_it():
    cuda = pins("tensorflow-cuda")
    assert cuda["nvidia-cuda-runtime-cu12"].startswith("12.3.")
    assert "torch" not in cuda
    assert pins("tensorflow-cpu") == {k: v for k, v in cuda.items() if not k.startswith("nvidia-")}


def test_stored_runs_are_not_pooled_with_runs_on_other_libraries():
    locks = digest([pins(lock) for lock in ("torch-cuda", "torch-cpu", "tensorflow-cuda")])
    advice = "If a pin has moved, change TRAINING_LIBRARIES. If one is new, change only the digest."
    assert (TRAINING_LIBRARIES, locks) == ("seedsweep 0.2.0", "6eb2bf97b702066eb7e8c4f8"), advice
