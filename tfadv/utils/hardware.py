"""The cores and the GPUs that this process can use."""

import contextlib
import functools
import math
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

_MOST_THREADS = 8
_CONTROL_GROUP = Path("/sys/fs/cgroup")
# Where versions 2 and 1 keep a container's CPU time and the period that it is for.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


@functools.cache
def core_count() -> int:
    """The cores that this process may run on, within a container's limit."""
    limits = [os.process_cpu_count() or 1]
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError):
            quota, period = " ".join((_CONTROL_GROUP / name).read_text() for name in names).split()
            if quota.isdigit():
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)


def thread_count() -> int:
    """How many batches run at once. On a CPU, one a core beats one batch split over them all."""
    if on_gpu():
        return 1
    return int(os.environ.get("TFADV_LANES", min(core_count(), _MOST_THREADS)))


def on_gpu() -> bool:
    return bool(tf.config.list_logical_devices("GPU"))


def device_name() -> str:
    """What models run on, such as "CPU (2 cores)" or "GPU (NVIDIA H100)"."""
    if not on_gpu():
        return f"CPU ({core_count()} {'core' if core_count() == 1 else 'cores'})"
    details = tf.config.experimental.get_device_details(tf.config.get_visible_devices("GPU")[0])
    return f"GPU ({details.get('device_name', 'unnamed')})"


def unused_gpu() -> str | None:
    """A sentence with the cause, if the machine has an NVIDIA GPU that TensorFlow does not use."""
    if on_gpu() or not (gpus := _nvidia_gpus()):
        return None
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        cause = "CUDA_VISIBLE_DEVICES hides it"
    elif tf.config.list_physical_devices("GPU"):
        cause = "tf.config.set_visible_devices hides it"
    else:
        cause = "TensorFlow cannot load CUDA. On Linux or WSL 2, install tfadv with its extra [gpu]"
    return f"The GPU ({gpus[0]}) is not used, so the model runs on the CPU: {cause}."


@functools.cache
def _nvidia_gpus() -> list[str]:
    """The names that NVIDIA's driver lists."""
    if (program := shutil.which("nvidia-smi")) is None:
        return []
    command = [program, "--query-gpu=name", "--format=csv,noheader"]
    try:
        return subprocess.check_output(
            command, stderr=subprocess.DEVNULL, text=True, timeout=10
        ).splitlines()
    except OSError, subprocess.SubprocessError:  # The program is there without a driver or GPU.
        return []


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turn TensorFloat-32 off. A GPU uses it by default, and it moves logits by 1 part in 1,000."""
    config = tf.config.experimental
    before = config.tensor_float_32_execution_enabled()
    config.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        config.enable_tensor_float_32_execution(before)
