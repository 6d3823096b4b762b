"""What a run delivers after its test, and what it says about its own limits."""

import base64
import errno
import io
import re
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cli_support import command, refused, skip_drawing, succeeds, write_inputs
from PIL import Image

import unbraid

QUICK = "--seed 0 --device cpu --batch-size 20"


@pytest.fixture(autouse=True)
def _inputs(tmp_path, toy, monkeypatch):
    write_inputs(tmp_path, toy)
    monkeypatch.chdir(tmp_path)
    skip_drawing(monkeypatch)


def figure(result):
    return re.search(r"held-out (?:votes|items): (.*)", result.out)[1]


def test_rovae_is_tested_on_held_out_votes_and_delivers_the_fit_on_all():
    fit = f"fit rovae features.csv votes.csv {QUICK} --steps 5"
    both, first = succeeds(f"{fit} -o both"), succeeds(f"{fit} --no-refit -o first")
    succeeds(f"{fit} --validation-fraction 0 -o all")
    scores = {name: Path(name, "scores.csv").read_text() for name in ("both", "first", "all")}
    assert scores["both"] == scores["all"] != scores["first"]
    assert figure(both) == figure(first) and not unbraid.load("both").held_out_.any()
    trust = pd.read_csv("first/trust.csv")
    tests = pd.read_csv("both/trust.csv")["held_out_margin"]
    np.testing.assert_array_equal(tests, trust["margin"].where(trust["held_out"]))
    assert f"was given {(~trust['held_out']).sum()}." in first.out and "was given 600." in both.out


def test_diva_is_tested_on_held_out_items_and_delivers_the_fit_on_all():
    fit = f"fit diva features.csv labels.csv {QUICK} --steps 2"
    both = succeeds(f"{fit} --validation-fraction 0.5 -o both")
    assert figure(both) == figure(succeeds(f"{fit} --validation-fraction 0.5 --no-refit -o first"))
    succeeds(f"{fit} --validation-fraction 0 -o all")
    found = {name: pd.read_csv(f"{name}/predictions.csv") for name in ("both", "first", "all")}
    assert found["both"]["p_low"].equals(found["all"]["p_low"])
    assert not found["both"]["p_low"].equals(found["first"]["p_low"])
    tests = found["first"]["predicted"].where(found["first"]["held_out"])
    assert found["both"]["held_out_predicted"].equals(tests)
    assert "drew at most 40 of the 60 items" in both.err and "rests on only 20 item(s)" in both.err


def test_the_second_fit_takes_the_steps_that_early_stopping_chose():
    fit = f"fit diva features.csv labels.csv {QUICK} --steps 20 --patience 2"
    succeeds(f"{fit} --no-refit -o first")
    assert "optimistic" in succeeds(f"{fit} -o both").out
    assert len(unbraid.load("both").history_) == unbraid.load("first").history_["validation"].idxmax() < 20


def test_a_chain_of_votes_is_ranked_in_order():
    Path("chain.csv").write_text("winner,loser,count\na,b,30\nb,c,30\nc,d,30\nd,e,30\n")
    result = succeeds("fit rovae chain.csv --seed 0 -o run")
    assert pd.read_csv("run/scores.csv")["item"].tolist() == list("abcde")
    assert "untested" in result.out and "Inference by ep" in result.out
    best = pd.read_csv("run/scores.csv").iloc[0]
    assert best["rank"] == best["rank_low"] == best["rank_high"] == 1 and best["p_best"] > 0.95
    assert "--steps" not in Path("run/report.html").read_text()


def test_a_fit_without_checkpoints_is_unfinished_until_its_results_are_written(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("unbraid.cli.fit_rovae.write_csv", Mock(side_effect=OSError(errno.ENOSPC, "Full")))
        result = command("fit rovae votes.csv -o run")
    assert result.status == 1 and "with --resume" in result.err
    assert "Add --resume" in refused("fit rovae votes.csv -o run")
    succeeds("fit rovae votes.csv -o run --resume")
    assert "holds a finished run" in refused("fit rovae votes.csv -o run --resume")


def test_a_fit_that_draws_few_of_the_votes_says_so():
    result = succeeds(f"fit rovae features.csv votes.csv --objective paper {QUICK} --steps 3 -o run")
    assert "drew at most 60 of the 600 votes" in result.err
    assert unbraid.load("run").objective == "paper" and "too narrow" in Path("run/report.html").read_text()


def test_votes_keep_their_own_columns_and_are_simulated_on_their_own_sides(toy, monkeypatch):
    right_won = np.arange(600) % 2 == 0
    left, right = np.where(right_won[:, None], toy.pairs[:, ::-1], toy.pairs).T
    votes = {"left": left, "right": right, "outcome": np.where(right_won, "right", "left"), "line": "red"}
    pd.DataFrame(votes).to_csv("sided.csv", index=False)
    report = Mock(return_value="")
    monkeypatch.setattr("unbraid.cli.fit_rovae.rovae_report", report)
    succeeds("fit rovae sided.csv --trust none --seed 0 -o run")
    check = report.call_args.args[0].check
    for alike in (check.replicated == check.observed, (check.margin > 0) == check.observed):
        assert alike[..., right_won].mean() > 0.8 and alike[..., ~right_won].mean() > 0.8
    assert pd.read_csv("run/trust.csv").loc[0, ["line_given", "line"]].tolist() == ["red", 2]


def test_nuts_writes_its_chains():
    Path("few.csv").write_text("winner,loser\na,b\nb,c\nc,a\n")
    nuts = "--inference nuts --chains 2 --draws 6 --trust none --validation-fraction 0"
    succeeds(f"fit rovae few.csv {nuts} --seed 0 -o run")
    with xr.open_dataset("run/posterior.nc", group="posterior", engine="h5netcdf") as posterior:
        assert posterior["u"].shape == (2, 6, 3)


def test_half_of_the_rows_are_held_out_where_each_patient_has_one_of_each_class():
    rows = {"id": range(40), "a": np.sin(range(40)), "label": ["ill", "well"] * 20}
    pd.DataFrame(rows).assign(domain=[f"p{k // 2}" for k in range(40)]).to_csv("paired.csv", index=False)
    succeeds(f"fit diva paired.csv paired.csv --validation-fraction 0.5 {QUICK} --steps 1 -o run")
    assert pd.read_csv("run/predictions.csv")["held_out"].sum() == 20


def test_the_report_shows_each_photo_in_its_own_proportions():
    Image.new("L", (8, 32)).save("images/000.png")
    Image.new("L", (32, 16)).save("images/001.png")
    succeeds(f"fit rovae images votes.csv --size 16 --no-refit {QUICK} --steps 1 -o run")
    for name, size in (("000", (4, 16)), ("001", (16, 8)), ("002", (16, 16))):
        shown = re.search(rf'base64,([^"]*)" alt=""><bdi>{name}', Path("run/report.html").read_text())[1]
        assert Image.open(io.BytesIO(base64.b64decode(shown))).size == size


def test_a_lack_of_memory_advises_other_settings_and_not_the_same_again(monkeypatch):
    fit = f"fit diva features.csv labels.csv {QUICK} --steps 1 -o run"
    with monkeypatch.context() as patch:
        patch.setattr("unbraid.cli.training.Run._save", Mock(side_effect=MemoryError))
        said = command(fit).err
    assert "smaller --batch-size" in said and "Add --overwrite" in said and "--resume" not in said
    succeeds(fit.replace("--batch-size 20", "--batch-size 10 --overwrite"))


def test_a_lack_of_memory_gets_a_plain_message():
    result = command(f"fit diva features.csv labels.csv --latent-dim {10**15} --device cpu -o run")
    assert result.status == 1 and result.err.startswith("Error: Out of memory.") and not Path("run").exists()
