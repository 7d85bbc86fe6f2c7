"""Trains seeds with one peer, and writes their scores to a JSON file."""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

TUNED = {"pytorch": "peers.torch_tuned:train", "tensorflow": "peers.keras_fit:train_tuned"}
ORDINARY = {"pytorch": "peers.torch_script:train", "tensorflow": "peers.keras_fit:train_script"}
ENDS: list[float] = []
"""When each seed of the pool ended."""
_ONE_SEED = (
    "import pkgutil, sys; print(pkgutil.resolve_name(sys.argv[1])(sys.argv[2], int(sys.argv[3])))"
)


def script(args: argparse.Namespace) -> list[float]:
    """A new process for each seed."""

    def one_seed(seed: int) -> float:
        command = [
            sys.executable,
            "-c",
            _ONE_SEED,
            ORDINARY[args.framework],
            args.job,
            str(seed),
        ]
        return float(subprocess.check_output(command).split()[-1])

    with ThreadPoolExecutor(args.workers) as threads:
        return list(threads.map(one_seed, range(args.seeds)))


def pool(args: argparse.Namespace) -> list[float]:
    """The tuned loop with nothing around it. The framework is imported once, before the fork."""
    train = partial(resolve_name(TUNED[args.framework]), args.job)
    with multiprocessing.get_context("fork").Pool(args.workers) as processes:
        scores = []
        for score in processes.imap_unordered(train, range(args.seeds)):
            scores.append(score)
            ENDS.append(time.perf_counter())
        return scores


def ray(args: argparse.Namespace) -> list[float]:
    import ray
    from ray import tune

    name, file, on_gpu = TUNED[args.framework], args.job, args.device != "cpu"

    def trial(config: dict[str, int]) -> dict[str, float]:
        return {"score": resolve_name(name)(file, config["seed"])}

    ray.init(num_cpus=args.workers, include_dashboard=False, log_to_driver=False)
    with tempfile.TemporaryDirectory() as folder:
        results = tune.Tuner(
            tune.with_resources(trial, {"cpu": 1, "gpu": on_gpu / args.workers}),
            param_space={"seed": tune.grid_search(list(range(args.seeds)))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=folder, verbose=0),
        ).fit()
        return [result.metrics["score"] for result in results]


if __name__ == "__main__":
    peers = {each.__name__: each for each in (script, pool, ray)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("job")
    parser.add_argument("scores", type=Path)
    parser.add_argument("--seeds", type=int, required=True)
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--framework", choices=TUNED, required=True)
    parser.add_argument("--device", required=True)
    args = parser.parse_args()
    scores = peers[args.peer](args)
    args.scores.write_text(json.dumps({"scores": scores, "ends": ENDS}))
