"""Runs in processes of their own: killed and resumed, shared under torchrun, and read again."""

import itertools
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import torch
from cli_support import refused, skip_drawing, succeeds, write_inputs
from torch.optim.optimizer import register_optimizer_step_post_hook

from unbraid.cli import fit_rovae, main
from unbraid.saving import storage

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and gloo on loopback")

FIT = "fit rovae images votes.csv --device cpu --batch-size 8 --steps 14 --checkpoint-every 5"


@pytest.fixture(autouse=True)
def _inputs(tmp_path, toy, monkeypatch):
    write_inputs(tmp_path, toy)
    monkeypatch.chdir(tmp_path)
    skip_drawing(monkeypatch)


def logged(line):
    sys.stdout = sys.stderr = Path("said.txt").open("w", buffering=1)  # noqa: SIM115
    main(line.split())


def said():
    return Path("said.txt").read_text()


def fit_until_signal(line, number, checkpoint="checkpoint"):
    """Run a command that receives the signal at the third step that it takes while `checkpoint` exists."""
    steps = itertools.count(1)

    def after_step(*_):
        if Path(f"run/{checkpoint}.safetensors").exists() and next(steps) == 3:
            os.kill(os.getpid(), number)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    register_optimizer_step_post_hook(after_step)
    logged(line)


def fit_on_a_small_disk(line):
    """Run a command whose files cannot grow past 20 kB once it turns to posterior.nc."""
    import resource

    write = fit_rovae.write_netcdf

    def limited(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        write(*arguments)

    fit_rovae.write_netcdf = limited
    logged(line)


@contextmanager
def running(target, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["unbraid.rovae.estimator", "torch._dynamo"])  # shares slow imports
    process = context.Process(target=target, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def status_of(target, *arguments):
    with running(target, *arguments) as process:
        process.join(600)
        return process.exitcode


@pytest.mark.slow
def test_a_folder_in_use_is_refused_until_its_process_dies_and_then_swept():
    with running(fit_until_signal, f"{FIT} -o run", signal.SIGSTOP) as first:
        while first.is_alive() and not Path("run/checkpoint.safetensors").exists():
            first.join(0.05)
        for flag in ("", "--resume", "--overwrite"):
            assert "in use by another fit" in refused(f"{FIT} -o run {flag}")
    Path("run/model").mkdir()
    for name in (".unfinished-1.nc", "model/.unfinished-2.json"):
        Path("run", name).write_text("half")
    assert "from step 5" in succeeds(f"{FIT} -o run --resume").out
    assert not list(Path("run").rglob(".*"))


@pytest.mark.slow
def test_a_disk_that_fills_under_the_posterior_ends_with_the_hint_to_resume():
    fit = "fit rovae features.csv votes.csv --device cpu --steps 2 -o run"
    assert status_of(fit_on_a_small_disk, fit) == 1
    assert "posterior.nc: File too large. Raise the limit" in said()
    assert "with --resume" in said() and Path("run/trust.csv").exists()
    assert not Path("run/posterior.nc").exists() and not list(Path("run").glob(".unfinished*"))
    succeeds(f"{fit} --resume")


@pytest.mark.slow
def test_a_run_survives_a_kill_and_ctrl_c_with_the_weights_of_an_unbroken_one():
    assert status_of(fit_until_signal, f"{FIT} -o run", signal.SIGKILL) == -signal.SIGKILL
    assert status_of(fit_until_signal, f"{FIT} -o run --resume", signal.SIGINT) == 130
    assert "from step 5" in said() and "with --resume" in said() and "Traceback" not in said()
    assert status_of(fit_until_signal, f"{FIT} -o run --resume", signal.SIGINT, "checkpoint-refit") == 130
    assert "held-out data, from step 5" in succeeds(f"{FIT} -o run --resume").out

    header, resumed = storage.read(Path("run"))
    succeeds(f"{FIT} -o unbroken --seed {header['settings']['seed']}")
    torch.testing.assert_close(resumed, storage.read(Path("unbroken"))[1], rtol=0, atol=0, equal_nan=True)

    arguments = [
        sys.executable,
        "-m",
        "unbraid",
        "predict",
        "run",
        "images",
        "-o",
        "new.csv",
        "--device",
        "cpu",
    ]
    subprocess.run(arguments, check=True, timeout=600)
    fresh, fitted = (pd.read_csv(path, index_col="item") for path in ("new.csv", "unbroken/scores.csv"))
    pd.testing.assert_frame_equal(fresh, fitted.sort_index(), atol=1e-5)


@pytest.mark.slow
def test_two_processes_under_torchrun_share_a_fit_and_one_writes(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    fit = "fit diva features.csv labels.csv --domain none --device cpu --steps 6 --batch-size 10 --seed 0"
    launch = f"--nproc-per-node 2 --local-addr 127.0.0.1 --master-addr 127.0.0.1 --master-port {port}"
    arguments = [sys.executable, *f"-m torch.distributed.run {launch} -m unbraid {fit} -o run".split()]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Training DIVA on cpu in 2 processes") == done.stdout.count("Wrote in run") == 1
    assert sorted(path.name for path in Path("run").iterdir()) == ["model", "predictions.csv", "report.html"]

    succeeds(f"{fit} -o alone")
    shared, alone = (pd.read_csv(f"{name}/predictions.csv")["confidence"] for name in ("run", "alone"))
    assert (shared - alone).abs().max() > 1e-4  # the second process brought its own batches
