"""Taking timings in turns and memory in fresh processes, and the one table that benchmarks report in."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

Clock = Callable[[], float]
T = TypeVar("T")


def in_turns(
    jobs: Sequence[Callable[[], object]],
    repeats: int,
    calls: int = 1,
    device: str = "cpu",
    clock: Clock = time.perf_counter,
) -> np.ndarray:
    """Seconds per call, as `(jobs, repeats)`, after one turn to warm up.

    A turn calls each job `calls` times. The order is reversed in every other turn, so that a
    machine that speeds up or slows down treats all jobs alike.
    """

    def now() -> float:
        if torch.device(device).type == "cuda":
            torch.cuda.synchronize(device)
        return clock()

    seconds = np.empty((len(jobs), repeats + 1))
    for turn in range(repeats + 1):
        for index in range(len(jobs))[:: -1 if turn % 2 else 1]:
            start = now()
            for _ in range(calls):
                jobs[index]()
            seconds[index, turn] = (now() - start) / calls
    return seconds[:, 1:]


def comparison(
    case: str,
    unit: str,
    measured: ArrayLike,
    against: str,
    reference: ArrayLike,
    at_least: float = math.nan,
    at_most: float = math.nan,
) -> dict[str, object]:
    """One row of results: both medians, and the median and range of `measured / reference` turn by turn.

    `met` says whether the ratio keeps to its bound, and is None where nothing could be measured.
    """
    ratios = np.divide(measured, reference)
    ratio = float(np.median(ratios))
    return {
        "case": case,
        "unit": unit,
        "measured": float(np.median(np.asarray(measured))),
        "against": against,
        "reference": float(np.median(np.asarray(reference))),
        "ratio": ratio,
        "ratio_min": float(ratios.min()),
        "ratio_max": float(ratios.max()),
        "turns": ratios.size,
        "at_least": at_least,
        "at_most": at_most,
        "met": None if math.isnan(ratio) else not (ratio < at_least or ratio > at_most),
    }


def memory(field: str) -> float:
    """MiB in a field of Linux's process status: VmRSS (resident), VmHWM (its peak) or RssAnon (private).

    Other systems give NaN.
    """
    status = Path("/proc/self/status")
    for line in status.read_text().splitlines() if status.exists() else ():
        if line.startswith(f"{field}:"):
            return int(line.split()[1]) / 1024
    return math.nan


def in_fresh_process(
    function: Callable[..., T], *args: object, environment: Mapping[str, str] | None = None
) -> T:
    """Call an importable function in a new interpreter. Its arguments and result travel as JSON."""
    program = (
        f"import json, sys; from {function.__module__} import {function.__name__} as function; "
        "print('\\n' + json.dumps(function(*json.loads(sys.argv[1]))))"
    )
    variables = {**os.environ, "OMP_NUM_THREADS": str(torch.get_num_threads()), **(environment or {})}
    command = [sys.executable, "-P", "-c", program, json.dumps(args)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{function.__name__} ended with status {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])
