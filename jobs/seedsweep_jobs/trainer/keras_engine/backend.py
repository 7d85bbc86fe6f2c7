"""The Keras engine's entry points, as `common.task.Backend` describes them."""

import re
from functools import cache

import tensorflow as tf

from seedsweep_core.errors import GpuError
from seedsweep_jobs.trainer.common.host import processor_model
from seedsweep_jobs.trainer.common.task import TrainingTask
from seedsweep_jobs.trainer.keras_engine.loop import KerasLoop


def count_gpus() -> int:
    return len(tf.config.list_physical_devices("GPU"))


def built_for_cuda() -> bool:
    return bool(tf.test.is_built_with_cuda())


def seed_imports() -> None:
    """All Keras models are ours, and none draws a random number when it is imported."""


def open_loop(task: TrainingTask) -> KerasLoop:
    return KerasLoop(task, _use_device(task.device))


@cache
def _use_device(name: str) -> str:
    """Returns the device's name. TensorFlow takes settings only before its first operation."""
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.experimental.enable_op_determinism()
    if name == "cpu":
        tf.config.set_visible_devices([], "GPU")
        return processor_model()
    gpu = tf.config.list_physical_devices("GPU")[int(name.removeprefix("cuda:"))]
    details = tf.config.experimental.get_device_details(gpu)
    _refuse_newer_gpu(details["device_name"], details.get("compute_capability") or (0, 0))
    tf.config.set_visible_devices([gpu], "GPU")
    tf.config.experimental.set_memory_growth(gpu, True)
    return str(details["device_name"])


def _refuse_newer_gpu(model: str, capability: tuple[int, int]) -> None:
    """TensorFlow would accept a GPU newer than its kernels, and then fail in every run."""
    built_for = tf.sysconfig.get_build_info().get("cuda_compute_capabilities", ())
    newest = max((int(each) for each in re.findall(r"\d+", " ".join(built_for))), default=None)
    if newest and capability[0] > newest // 10:
        raise GpuError(
            f"the {model} has compute capability {capability[0]}.{capability[1]}, and TensorFlow "
            f"{tf.__version__} is built only for GPUs up to {newest / 10}. Use an older GPU, or "
            "`framework: pytorch`"
        )
