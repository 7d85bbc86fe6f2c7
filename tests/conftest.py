"""Settings for every test: no outside hosts, and no silent skips in CI."""

import gc
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

REPOSITORY = Path(__file__).resolve().parent.parent

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
os.environ["MKL_CBWR"] = "AUTO"
# Tests run side by side, so a library's further threads would only spin while they wait for a core.
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

# A background job starts with SIGINT ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# With torch and TensorFlow imported, a garbage collection has very many objects to walk.
gc.set_threshold(100_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    folder = REPOSITORY.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip(f"needs the study's data in {folder / 'data'}")
    return folder


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped_in_ci((yield), may_skip=item.get_closest_marker("cuda") is not None)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield), may_skip=False)


def fail_if_skipped_in_ci(report, may_skip):
    if report.skipped and not may_skip and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"Only GPU tests may skip in CI: {report.longrepr}"
    return report
