"""The benchmarks compare like with like, and run. No test here depends on how long anything takes."""

import math
import sys
from os.path import expandvars
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch

import unbraid
from unbraid.experiments import speed
from unbraid.experiments.speed import by_hand, gpu, scaling, steps
from unbraid.experiments.speed.measures import comparison, in_fresh_process, in_turns, memory

SHAPE = (1, 8, 8)


@pytest.mark.parametrize("name", ["rovae", "diva"])
def test_the_loss_by_hand_equals_pyros(name):
    if name == "rovae":
        objective, batch = steps.rovae_case(SHAPE, votes=6)
        batch |= {"beta_w": 3.0, "vote": torch.arange(6.0) % 2}
    else:
        objective, batch = steps.diva_case("compact", SHAPE, 2, 3, rows=6)
    batch = {k: v.double() if torch.is_tensor(v) and v.is_floating_point() else v for k, v in batch.items()}
    batch["beta"] = 0.7
    parameters = list(objective.double().parameters())
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        for parameter in parameters:  # q(w) starts at its prior, whatever its input
            parameter.detach().add_(0.05 * torch.randn_like(parameter))
        torch.manual_seed(1)
        expected = objective(**batch)[0]
        torch.manual_seed(1)
        found = getattr(by_hand, f"{name}_loss")(objective.model, objective.guide, **batch)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, parameters) for loss in (found, expected)))


def test_turns_alternate_and_leave_out_the_first():
    order = []
    jobs = [lambda: order.append(1), lambda: order.append(10)]
    seconds = in_turns(jobs, repeats=2, calls=2, clock=lambda: sum(order))
    assert order == [1, 1, 10, 10, 10, 10, 1, 1, 1, 1, 10, 10]
    assert seconds.tolist() == [[1, 1], [10, 10]]


@pytest.mark.parametrize(
    ("bound", "met"), [({"at_least": 2}, True), ({"at_least": 2.1}, False), ({"at_most": 1.9}, False)]
)
def test_ratios_are_taken_turn_by_turn(bound, met):
    row = comparison("a", "ms", [2, 30, 5], "b", [1, 10, 5], **bound)
    assert (row["ratio_min"], row["ratio"], row["ratio_max"], row["met"]) == (1, 2, 3, met)


def test_what_was_not_measured_has_no_verdict():
    assert comparison("a", "MiB", math.nan, "b", math.nan, at_most=1)["met"] is None


def test_a_fresh_process_returns_its_result_or_its_error():

    assert in_fresh_process(expandvars, "$WORD", environment={"WORD": "here"}) == "here"
    with pytest.raises(RuntimeError, match="ValueError"):
        in_fresh_process(math.sqrt, -1)


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from Linux's process status")
def test_memory_sees_an_allocation():
    before = memory("RssAnon")
    block = np.ones(100 * 2**20, np.uint8)
    assert memory("RssAnon") - before == pytest.approx(block.nbytes / 2**20, rel=0.2)


TINY = {
    "paper-networks": ({"architectures": ("paper-mnist",), "batch_size": 2}, 2),
    "pyro-overhead": ({"shape": SHAPE, "batch_size": 4, "calls": 1}, 2),
    "unlabelled-rows": ({"shape": SHAPE, "batch_size": 4, "calls": 1}, 4),
    "many-comparisons": ({"sizes": (20, 200), "n_items": 10, "steps": 3}, 2),
    "many-images": ({"sizes": (10, 20), "steps": 3, "batch_size": 2}, 2),
    "bfloat16-and-compile": ({"options": ("bfloat16",), "batch_size": 2}, 4),
    "bfloat16-accuracy": ({"steps": 1, "batch_size": 2}, 1),
}


@pytest.mark.parametrize("name", speed.BENCHMARKS)
def test_each_benchmark_runs(name, monkeypatch):
    for module in (steps, scaling):  # each new interpreter would take seconds to start
        monkeypatch.setattr(module, "in_fresh_process", lambda function, *args, **_: function(*args))
    (sizes, rows), benchmark = TINY[name], speed.BENCHMARKS[name]
    monkeypatch.setitem(speed.BENCHMARKS, name, lambda device: benchmark(device, repeats=1, **sizes))
    table = speed.run(name)
    assert table["benchmark"].tolist() == [name] * rows
    assert (table[["measured", "reference"]][~table["unit"].str.contains("MiB")] > 0).all(axis=None)


def test_an_unknown_benchmark_is_refused():
    with pytest.raises(unbraid.InputError, match="pyro-overhead"):
        speed.run("everything")


def test_the_gpu_command_runs_the_cuda_tests_and_each_ratio_or_says_why_not(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no CUDA device" in gpu.main()

    commands = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        gpu.subprocess, "run", lambda command, **_: commands.append(command) or Mock(returncode=1)
    )
    monkeypatch.setattr(gpu, "runner", Mock(environment=lambda device: {"hardware": "a"}, commit=lambda: "b"))
    monkeypatch.setattr(speed, "run", lambda name, device: pd.DataFrame({"benchmark": [name], "on": device}))
    assert gpu.main() == 1
    assert commands[0][-2:] == ["-m", "cuda"]
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == ["benchmark,on,hardware,commit", "paper-networks,cuda,a,b", "pyro-overhead,cuda,a,b"]
