"""All that needs a GPU, in under eight minutes: the CUDA tests, and seedsweep beside a pool.

It needs no download and no data. The most important steps come first, and each result is added
to a Markdown file as it comes, so a machine that is taken away early has still given those.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import yaml

HERE = Path(__file__).resolve().parent
FIRST_TESTS = ["test_gpu_paths.py", "test_independence.py", "test_mixed_packs.py"]
FIRST_CASES = 6
HEADER = [
    "Work",
    "Runs",
    "seedsweep",
    "Training",
    "A step of one seed",
    "Stepper",
    "Pool",
    "Target",
]


def row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def measure(name: str, args: argparse.Namespace) -> str:
    """The pool trains two waves of seeds, and its second wave gives its pace for the rest."""
    import training

    from seedsweep_jobs.trainer.common.data import samples_of
    from seedsweep_jobs.trainer.common.sampler import Sampler
    from seedsweep_jobs.trainer.common.task import TrainingTask

    case = yaml.safe_load(args.cases.read_text())[name]
    target = case.pop("target")
    with tempfile.TemporaryDirectory() as folder:
        sweep = training.lay_out(case | {"checkDeterminism": True}, [], Path(folder))
        ours, request, records = training.run_seedsweep(sweep)
        pools = {}
        for workers in args.workers:
            timed = min(len(records), 2 * workers)
            pool = training.run_peer("pool", case, request, timed, workers)
            ends = sorted(pool.ends)
            pace = (ends[-1] - ends[-workers - 1]) / workers if timed < len(records) else 0
            pools[workers] = pool.reading.seconds + pace * (len(records) - timed)
        task = TrainingTask.load(request)
    samples = samples_of(task.arrays, request.recipe.lookback, request.recipe.horizon)["train"]
    epochs = sum(len(record.series["val_loss"]) for record in records)
    steps = epochs * len(Sampler(request.recipe, samples).batch_sizes)
    seconds, trained = ours.reading.seconds, sum(record.seconds for record in records)
    best, how = min(pools, key=pools.get), records[0].environment
    stepper = f"{how['stepper']}, {how['pack_width']} lanes; {how.get('slower_paths') or ''}"
    return row(
        [
            *(name, str(len(records)), f"{seconds:.1f} s", f"{trained:.1f} s"),
            *(f"{1000 * trained / steps:.3f} ms", stepper.rstrip("; ")),
            *(
                f"{pools[best]:.1f} s with {best} processes, **{pools[best] / seconds:.1f}×**",
                target,
            ),
        ]
    )


class Session:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._deadline = args, time.monotonic() + args.seconds
        self.passed = True
        args.out.mkdir(parents=True, exist_ok=True)
        for name in ("gpu.md", "gpu.log"):
            (args.out / name).write_text("")

    def write(self, text: str, name: str = "gpu.md") -> None:
        with (self._args.out / name).open("a") as file:
            print(text, file=file)
        if name == "gpu.md":
            print(text, flush=True)

    def last_line(self, *words: object) -> tuple[bool | None, str]:
        """Whether a Python command succeeded, and what it said last. None if time ran out."""
        command, left = [sys.executable, *map(str, words)], self._deadline - time.monotonic()
        if left < 5:
            return None, "not run, for lack of time"
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(
                command, cwd=HERE.parent, stdout=output, stderr=output, start_new_session=True
            )
            with suppress(subprocess.TimeoutExpired):
                process.wait(left)
            if late := process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
            output.seek(0)
            text = output.read().strip()
        self.write(f"$ {' '.join(command)}\n{text}\n", "gpu.log")
        passed = process.wait() == 0
        return (None, "stopped, for lack of time") if late else (passed, text.rpartition("\n")[2])

    def tests(self, files: list[Path]) -> None:
        """A process for each file, side by side. No benchmark runs meanwhile."""

        def run(file: Path) -> None:
            options = "-q", "-p", "no:cacheprovider", "-m", self._args.marker
            passed, line = self.last_line("-m", "pytest", *options, file)
            if not passed:
                self.passed = False
            self.write(f"- `{file.name}`: {line}{'' if passed else ' (**did not pass**)'}")

        self.write("")
        with ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) // 2, 1)) as threads:
            list(threads.map(run, files))

    def cases(self, names: list[str]) -> None:
        self.write(f"\n{row(HEADER)}\n{row(['---'] * len(HEADER))}")
        for name in names:
            options = "--cases", self._args.cases, "--workers", *self._args.workers
            passed, line = self.last_line(__file__, *options, "--only", name)
            if passed is False:
                self.passed, line = False, f"**failed**: {line[:200]}"
            self.write(line if passed else row([name, line]))


def files_with_cuda_tests() -> list[Path]:
    listing = [sys.executable, "-m", "pytest", "--collect-only", "-qq", "-m", "cuda"]
    places = ["tests/jobs/engine", "tests/cli/test_run_models.py"]
    lines = subprocess.check_output([*listing, *places], cwd=HERE.parent, text=True).splitlines()
    return [Path(line.partition(":")[0]) for line in lines if line.startswith("tests/")]


def describe_machine() -> tuple[bool, str]:
    program = (
        "import json, torch; gpu = torch.cuda.is_available() and torch.cuda.get_device_name();"
        "print(json.dumps([gpu, torch.__version__]))"
    )
    gpu, torch = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    git = subprocess.getstatusoutput(f"git -C '{HERE}' describe --always --dirty")
    commit, cores = "unknown" if git[0] else git[1], len(os.sched_getaffinity(0))
    return bool(gpu), f"Commit {commit} on {gpu or 'no GPU'}, with {cores} cores and torch {torch}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    out = Path(os.environ.get("OUT", "seedsweep-results"))
    parser.add_argument("--out", type=Path, default=out, help="for gpu.md and gpu.log")
    parser.add_argument("--seconds", type=float, default=470, help="the limit for everything")
    parser.add_argument("--cases", type=Path, default=HERE / "gpu_cases.yaml")
    parser.add_argument("--workers", type=int, nargs="+", default=[4, 12], help="pools to try")
    parser.add_argument("--only", metavar="CASE", help="time this case alone, and print its row")
    parser.add_argument("--marker", default="cuda", help="which tests; another tries this on a CPU")
    args = parser.parse_args()
    if args.only:
        print(measure(args.only, args))
        return 0
    session, (has_gpu, machine) = Session(args), describe_machine()
    session.write(machine)
    if not has_gpu and args.marker == "cuda":
        sys.exit(
            "torch finds no GPU here, so the tests would only skip. `seedsweep doctor` says why."
        )
    files, names = files_with_cuda_tests(), list(yaml.safe_load(args.cases.read_text()))
    session.cases(names[:1])
    session.tests([file for file in files if file.name in FIRST_TESTS])
    session.cases(names[1:FIRST_CASES])
    session.tests([file for file in files if file.name not in FIRST_TESTS])
    session.cases(names[FIRST_CASES:])
    return int(not session.passed)


if __name__ == "__main__":
    sys.exit(main())
