"""From an experiment in a sweep file to what a trainer gets, through prepare and a real store."""

from harness.project import sweep_of
from seedsweep_core import layout
from seedsweep_core.store import open_store
from seedsweep_core.sweep_file import parse_sweep
from seedsweep_jobs.inputs.workspace import Workspace
from seedsweep_jobs.prepare.planner import OnMachine, make_plan
from seedsweep_jobs.runner.models.session import training_request
from seedsweep_jobs.trainer.common.task import TrainingTask
from seedsweep_jobs.trainer.messages import decode, encode

STORE = ".seedsweep"


def plan_in(folder, experiment, stage=True):
    site = OnMachine(Workspace(folder), folder)
    return make_plan(parse_sweep(sweep_of(experiment)), open_store(folder / STORE), site, stage)


def task_in(folder, experiment):
    task = plan_in(folder, experiment).experiments[0].task
    request = training_request(
        task, lambda data: str(folder / STORE / layout.data_key(data)), "cpu"
    )
    return TrainingTask.load(decode(encode(request)))
