"""Where things are in a store. Runs are shared by all sweeps; the rest belongs to one."""

STATE_FOLDER = ".seedsweep"
"""Beside a sweep file: the default store, and what is known of this machine's files."""
LAST_LOCAL_PLAN = "last-local-plan.json"
SWEEPS_PREFIX = "sweeps/"
HOLDS_PREFIX = "holds/"
"""The processes that are using the store, or removing things from it; see `store.holds`."""
SPACE_KEY = "space.json"
"""How full a bundled store is. Its server writes this."""
LEADING_COLUMNS = ("experiment", "seed", "status")
"""The first columns of results.csv, by which its readers recognise it."""
PREDICTIONS_SUFFIXES = (".npz", ".csv")
NAMED = "named/"
"""In a data set's staged file, the prefix of the arrays that a module's own loss gets."""


def runs_prefix(fingerprint: str) -> str:
    return f"runs/{fingerprint}/"


def failures_prefix(fingerprint: str, attempt: str = "") -> str:
    """Failures count within one attempt, so that the next attempt trains those seeds again."""
    return f"failures/{fingerprint}/{attempt}/".replace("//", "/")


def repeats_prefix(fingerprint: str) -> str:
    return f"repeats/{fingerprint}/"


def checkpoints_prefix(fingerprint: str) -> str:
    return f"checkpoints/{fingerprint}/"


def checkpoint_key(fingerprint: str, seed: int) -> str:
    return f"{checkpoints_prefix(fingerprint)}{seed}.npz"


def set_aside_key(fingerprint: str, seed: int, pod: str) -> str:
    """The record of a run that was trained again, because its GPU was in doubt."""
    return f"set-aside/{fingerprint}/{seed}-{pod}.json"


def logs_prefix(fingerprint: str) -> str:
    """What each seed's command printed, the last time that it ran."""
    return f"logs/{fingerprint}/"


def predictions_prefix(fingerprint: str) -> str:
    return f"predictions/{fingerprint}/"


def predictions_key(fingerprint: str, seed: int, suffix: str) -> str:
    return f"{predictions_prefix(fingerprint)}{seed}{suffix}"


def files_prefix(fingerprint: str) -> str:
    """What commands left in $(run_dir) in a pod, as `SEED/TRY/PATH`. A record names its try."""
    return f"files/{fingerprint}/"


def try_prefix(fingerprint: str, seed: int, name: str) -> str:
    return f"{files_prefix(fingerprint)}{seed}/{name}/"


def versions_prefix(family: str) -> str:
    """`N.json` is a version, and `N/DIGEST` says that its runs read those inputs."""
    return f"versions/{family}/"


def inputs_key(digest: str) -> str:
    return f"inputs/{digest}.json"


def seed_key(prefix: str, seed: int) -> str:
    return f"{prefix}{seed}.json"


def data_key(digest: str) -> str:
    """A data set as the arrays that trainers read."""
    return f"data/{digest}.npz"


def source_key(digest: str) -> str:
    """What a data file was parsed into, so that it is parsed once."""
    return f"sources/{digest}.json"


def dataset_key(file: str) -> str:
    """A data set as its publisher or its owner wrote it."""
    return f"datasets/{file}"


def snapshot_key(digest: str) -> str:
    """The list of a code snapshot's files. It is written after the archive."""
    return f"snapshots/{digest}.json"


def snapshot_archive_key(digest: str) -> str:
    return f"snapshots/{digest}.zip"


def snapshot_arrays_key(digest: str) -> str:
    """What a data function returned when its sweep was submitted."""
    return f"snapshots/{digest}.npz"


def image_contents_key(digest: str) -> str:
    """The Python and the packages that `submit` found in a training image."""
    return f"environments/images/{digest}.json"


def pins_key(digest: str) -> str:
    """The wheels that were chosen for a requirements file and an image."""
    return f"environments/pins/{digest}.json"


def wheel_prefix(sha256: str) -> str:
    """A wheel's bytes, in numbered parts. A snapshot names the wheels that it needs."""
    return f"environments/wheels/{sha256}/"


def sweep_prefix(name: str) -> str:
    """Plans, assignments and outputs."""
    return f"{SWEEPS_PREFIX}{name}/"


def plan_key(name: str, attempt: str) -> str:
    return f"{sweep_prefix(name)}plans/{attempt}.json"


def revisions_prefix(name: str) -> str:
    """A note on each state of the sweep that has results. They outlast the sweep object."""
    return f"{sweep_prefix(name)}revisions/"


def deletions_prefix(name: str) -> str:
    return f"{sweep_prefix(name)}deleted/"


def deletion_key(name: str, plan_key: str) -> str:
    """An empty key which says that a plan, and the revision that has it, has been deleted."""
    return deletions_prefix(name) + plan_key.rpartition("/")[2]


def figures_key(output_prefix: str) -> str:
    return f"{output_prefix.rstrip('/')}/figures.json"


def baseline_key(digest: str) -> str:
    return f"baselines/{digest}.json"


def last_local_plan_key(name: str) -> str:
    """Written by 0.2.0, and read as the sweep's first revision."""
    return f"{sweep_prefix(name)}{LAST_LOCAL_PLAN}"


def weights_prefix(fingerprint: str, extremes_of: str | None = None) -> str:
    """Which seeds are the extremes depends on the sweep, so each sweep keeps its own."""
    return f"{sweep_prefix(extremes_of) if extremes_of else ''}weights/{fingerprint}/"


def weights_key(prefix: str, seed: int) -> str:
    return f"{prefix}{seed}.safetensors"
