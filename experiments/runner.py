"""Carrying out runs: in parallel through joblib, each one once, with a record of how it was made."""

import json
import platform
import subprocess
import time
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import joblib
import pandas as pd
import torch
from tqdm.auto import tqdm

from unbraid.data.errors import InputError
from unbraid.data.files import write_atomically
from unbraid.experiments.protocol import Bench, Measures, Run
from unbraid.inference.devices import choose_device
from unbraid.inference.ranking.diagnostics import CollapseWarning

_CUDA_STEP_SECONDS = 0.006  # as for the paper's MNIST network on an H100


def run_folder(output: Path, run: Run) -> Path:
    return output / "runs" / run.key


def _record(output: Path, run: Run) -> Path:
    return run_folder(output, run) / "result.json"


def unfinished(runs: Sequence[Run], output: Path) -> list[Run]:
    return list({run.key: run for run in runs if not _record(output, run).exists()}.values())


def expected_seconds(runs: Sequence[Run], device: str, jobs: int) -> float:
    on_cuda = choose_device(device).type == "cuda"
    each = [run.steps * (_CUDA_STEP_SECONDS if on_cuda else run.step_seconds) for run in runs]
    return max(sum(each) / joblib.effective_n_jobs(jobs), *each, 0.0)


def execute(
    runs: Sequence[Run],
    output: Path,
    device: str = "auto",
    jobs: int = 1,
    backend: str | None = None,
    step_limit: int | None = None,
) -> None:
    """Carry out the runs that `output` has no result of. A run that was cut off resumes its checkpoint.

    Results and pictures travel back through joblib, so a cluster needs no shared disk for them.
    """
    waiting, made_by = unfinished(runs, output), {"commit": commit()}
    benches = [Bench(run_folder(output, run).absolute(), device, step_limit) for run in waiting]
    with _backend(backend):
        results = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)(
            joblib.delayed(_carry_out)(*task) for task in zip(waiting, benches, strict=True)
        )
        for run, row, pictures in tqdm(results, total=len(waiting), unit="run", disable=None):
            folder = run_folder(output, run)
            folder.mkdir(parents=True, exist_ok=True)
            for name, content in pictures.items():
                (folder / name).write_bytes(content)
            text = json.dumps(row | made_by, default=lambda number: number.item())
            write_atomically(_record(output, run), text.encode())
            Bench(folder).checkpoint.unlink(missing_ok=True)


def results_of(runs: Sequence[Run], output: Path) -> pd.DataFrame:
    """One row for each finished run."""
    records = dict.fromkeys(_record(output, run) for run in runs)
    return pd.DataFrame([json.loads(path.read_text(encoding="utf-8")) for path in records if path.exists()])


def _backend(name: str | None) -> joblib.parallel_config:
    if name in ("threading", "multiprocessing"):  # threads would share Pyro's handlers and the random state
        raise InputError(f"The {name!r} backend cannot run fits. Use 'loky', 'dask' or 'ray'.")
    try:
        if name == "ray":
            from ray.util.joblib import register_ray

            register_ray()
        elif name == "dask":
            from distributed import Client, default_client

            try:
                default_client()
            except ValueError:
                Client(threads_per_worker=1)  # on DASK_SCHEDULER_ADDRESS, or else on this computer
        return joblib.parallel_config(name or "loky")
    except (ImportError, ValueError) as error:
        raise InputError(f"The joblib backend {name!r} is not available: {error}") from None


def _carry_out(run: Run, bench: Bench) -> tuple[Run, Measures, dict[str, bytes]]:
    bench.folder.mkdir(parents=True, exist_ok=True)
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=CollapseWarning):  # the measures will show it
        measures = run.function(bench, **run.settings)
    row = {**run.settings, **measures, "run_seconds": round(time.perf_counter() - start, 1)}
    pictures = {path.name: path.read_bytes() for path in bench.folder.glob("*.png")}
    return run, row | environment(bench.device), pictures


def commit(root: Path = Path(__file__).parent.parent) -> str:
    """The commit that is checked out at `root`, with "-dirty" if its code was changed. Empty without one."""
    if not (root / ".git").exists():
        return ""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "-C", str(root), *arguments], text=True).strip()

    changed = git("status", "--porcelain", "--", "*.py")
    return git("rev-parse", "--short=12", "HEAD") + "-dirty" * bool(changed)


def environment(device: str) -> dict[str, str]:
    """The hardware and the versions behind a result."""
    place, info = choose_device(device), Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())
    threads = torch.get_num_threads()
    return {
        "hardware": torch.cuda.get_device_name(place)
        if place.type == "cuda"
        else f"{cpu}, {threads} thread{'s' * (threads > 1)}",
        "versions": " ".join(f"{name}={version(name)}" for name in ("unbraid", "torch", "pyro-ppl")),
    }
