"""Time a function, or a whole process."""

import concurrent.futures
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def timed(function: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The median time of some calls, and the last one's value."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        value = function()
        times.append(time.perf_counter() - began)
    return float(np.median(times)), value


def scaled(usual: int, factor: float) -> int:
    """`factor` times the usual rows, and at least one."""
    return max(round(factor * usual), 1)


def fresh(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function in a new process, in which nothing has been traced or compiled."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def process(*arguments: object) -> list[str]:
    """The seconds and the peak memory in GB of `python ...`, on Linux."""
    command = [sys.executable, *map(str, arguments)]
    began = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return [f"{time.perf_counter() - began:.2f}", f"{usage.ru_maxrss * 1024 / 1e9:.2f}"]
