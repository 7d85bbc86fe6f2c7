"""Warm starts in an image that has Python and nothing of ours."""

import random

import pytest

from harness.cluster import images
from harness.cluster.release import sweep_file

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("commands")]

LIBRARY = """
import os, random, time
time.sleep(2)
FACTOR, FREE = int(os.environ["FACTOR"]), random.Random()
"""
SCRIPT = """
import atexit, os, random, sys, threading
os.environ["FACTOR"] = "1000"
import library
seed = int(sys.argv[1])
print("unseeded:", library.FREE.random())
scores = []
threading.Timer(0.1, lambda: scores.append(random.Random(seed).random() * library.FACTOR)).start()
atexit.register(lambda: print("score:", scores[0]))
"""


def test_warm_runs_in_a_pod_give_what_plain_runs_give(release):
    recipe = f"""
        FROM {images.base()}
        COPY library.py /usr/lib/python3/dist-packages/
        COPY train.py /
    """
    built = images.build_from(
        "localhost/warm:0", recipe, {"library.py": LIBRARY, "train.py": SCRIPT}
    )
    experiment = {
        "name": "warm",
        "image": images.load(release.cluster, built),
        "command": ["python3", "/train.py", "$(seed)"],
        "metrics": [{"name": n, "goal": "max", "label": n} for n in ("score", "unseeded")],
    }
    sweep = sweep_file("warm", seeds={"count": 10}, parallelism=1, experiments=[experiment])
    release.cluster.apply(sweep)

    rows = release.results(status := release.completed("warm"))
    expected = [random.Random(int(row["seed"])).random() * 1000 for row in rows]
    assert [float(row["score"]) for row in rows] == pytest.approx(expected, rel=1e-12)
    [prepared] = release.stored("sweeps/warm/plans/" + status["attempt"]).values()
    records = release.stored(f"runs/{prepared['plan']['experiments'][0]['fingerprint']}/").values()
    observed = ["the first runs show what the program imports"] * 2
    assert [each["plain_because"] for each in records if not each["warm"]] == observed
    assert len({row["unseeded"] for row in rows}) == 10
