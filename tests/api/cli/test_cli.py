"""The commands that train nothing, and the refusals that come before training."""

import inspect
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import get_args
from unittest.mock import Mock

import pytest
import typer.main
from cli_support import command, contents, refused, succeeds, write_inputs

import unbraid
from unbraid.cli import app, options
from unbraid.cli.terminal import in_flags
from unbraid.data.errors import Argument, InputError, naming

ROOT = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def _inputs(tmp_path, toy, monkeypatch):
    shutil.copytree(ROOT / "tests/fixtures/inputs", tmp_path / "given")
    write_inputs(tmp_path, toy)
    monkeypatch.chdir(tmp_path)


def test_help_imports_nothing_heavy():
    arguments = [sys.executable, "-X", "importtime", "-m", "unbraid", "fit", "rovae", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "COMPARISONS" in done.stdout and "typer" in loaded
    assert not {"numpy", "pandas", "torch", "matplotlib"} & loaded


def test_every_flag_has_help_for_the_reference():
    def flags(group):
        for member in group.commands.values():
            yield from flags(member) if hasattr(member, "commands") else ()
            yield from member.params

    assert [flag.name for flag in flags(typer.main.get_command(app)) if not flag.help] == []


@pytest.mark.parametrize(("name", "group"), [("ROVAE", options.Rovae), ("DIVA", options.Diva)])
def test_every_model_flag_sets_an_argument_of_the_estimator(name, group):
    names = set(get_args(group)[1])
    assert names <= inspect.signature(getattr(unbraid, name)).parameters.keys()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("given/spreadsheet.csv", "line 4 says that '007' beats '12'"),
        ("given/arena.jsonl", "6 vote(s) on 4 item(s) by 3 annotator(s)"),
        ("given/signed.csv --left-wins -1", "line 2 says that '007' beats '12'"),
        ("given/signed.csv --left-wins 1", "line 2 says that '12' beats '007'"),
        ("given/headerless.txt --annotator 0 --winner 1 --loser 2", "5 vote(s) on 4 item(s) by 3"),
        ("given/wide.csv --layout wide", "6 vote(s)"),
        ("given/matrix.csv --layout matrix", "5 vote(s)"),
        ("given/bad_third_item.csv --skip-bad", "Skipped 1 corrupt row(s)"),
        ("given/winner_loser.csv --select annotator=r1 --select annotator=r3", "3 of 5 rows"),
        ("given/labels.csv", "5 item(s), 2 unlabelled"),
        ("labels.csv --domain none", "No domains."),
        ("everything.csv --as items --exclude label,site", "Not features (3): 'id', 'label', 'site'"),
        ("images --size 4x6", "60 images from images: 4x6"),
    ],
)
def test_inspect_says_what_it_understood(arguments, said):
    assert said in succeeds(f"inspect {arguments}").out


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("inspect given/signed.csv", "Give --left-wins with"),
        ("inspect given/wide.csv", "--layout wide"),
        ("inspect given/matrix.csv", "--layout matrix"),
        ("inspect given/bad_third_item.csv", "line 3"),
        ("inspect nothing.csv", "nothing.csv does not exist"),
        ("inspect images --size big", "--size big cannot be used"),
        ("inspect votes.csv --select colour", "COLUMN=VALUE"),
        ("inspect votes.csv --left a --left b", "--left is given 2 times"),
        ("fit rovae votes.csv -o run --output=other", "--output or -o is given 2 times"),
        ("fit rovae votes.csv -o run --header --no-header", "--header or --no-header is given 2 times"),
        ("fit rovae images -o run", "images is no table of votes"),
        ("fit rovae votes.csv images -o run", "Give ITEMS first"),
        ("fit rovae images/000.png images/001.png votes.csv -o run", "give their folder"),
        ("fit rovae votes.csv --size 8 -o run", "--size needs ITEMS"),
        ("fit rovae images given/chosen.csv -o run", "line 3: no item has the id 'NA'"),
        ("fit rovae images votes.csv --exclude a -o run", "--exclude does not apply to the image files"),
        ("fit rovae images votes.csv --domain site -o run", "--domains"),
        ("fit rovae votes.csv --trust blind -o run", "--trust blind is unknown"),
        ("fit rovae images votes.csv --augment shift,blur -o run", "blur"),
        ("fit rovae votes.csv --steps -1 -o run", "--steps -1 cannot be used"),
        ("fit rovae votes.csv --device abacus -o run", "--device abacus is not a device"),
        ("fit rovae votes.csv --resume --overwrite -o run", "only one"),
        ("fit rovae votes.csv -o images", "images is not empty"),
        ("fit rovae votes.csv -o labels.csv/run", "labels.csv is not a folder"),
        ("fit diva images labels.csv --hold-out-domain east -o run", "'east' is not among 'north', 'south'"),
        ("fit diva images labels.csv --hold-out-domain north --hold-out-domain south -o run", "every domain"),
        ("fit diva images labels.csv --domain none --hold-out-domain north -o run", "needs domains"),
        ("fit diva everything.csv everything.csv --features a,label -o run", "Take it out of --features"),
        ("predict images images -o new.csv", "holds no model.json"),
        ("predict run images -o votes.csv", "replace it with --overwrite"),
        ("predict run features.csv -o features.csv --overwrite", "is an input"),
        ("predict run images -o new.xlsx", "new.csv"),
    ],
)
def test_bad_input_is_refused_in_one_line_and_changes_no_file(line, said, tmp_path):
    before = contents(tmp_path)
    assert said in refused(line)
    assert contents(tmp_path) == before and not Path("run").exists()


def test_a_run_never_replaces_its_own_input():
    Path("votes.csv").rename("trust.csv")
    assert "trust.csv is an input" in refused("fit rovae trust.csv -o . --overwrite")


def test_ids_cannot_steer_the_terminal():
    Path("votes.csv").write_text("winner,loser\n\x1b[2Ja,b\nb,c\n")
    out = succeeds("inspect votes.csv").out
    assert "\x1b" not in out and r"\x1b[2Ja" in out


@pytest.mark.parametrize(
    ("message", "worded"),
    [
        (naming("Give {header=True} or {header=False}."), "Give --header or --no-header."),
        (naming("Give {id=}, or {id=False}.", id="my id"), "Give --id 'my id', or --id none."),
        (naming("Keep one with {select=}.", select={"kind": "red"}), "Keep one with --select kind=red."),
        (naming("Give {max_steps=}, {alpha=} or {id=[]}."), "Give --steps, alpha= or --id ''."),
        (InputError("a max_steps=3 b.csv is empty."), "a max_steps=3 b.csv is empty."),
    ],
)
def test_messages_name_flags_and_leave_users_text_alone(message, worded):
    flags = {"header": "--header", "id": "--id", "select": "--select", "max_steps": "--steps"}
    assert in_flags(message, flags) == worded


def test_demo_passes_its_options_on(monkeypatch):
    run = Mock()
    monkeypatch.setitem(sys.modules, "unbraid.experiments.demo", SimpleNamespace(run=run))
    succeeds("demo")
    run.assert_called_with(Path("unbraid-demo"), steps=None, device="auto", seed=0)
    succeeds("demo -o here --steps 5 --device cpu --seed 3")
    run.assert_called_with(Path("here"), steps=5, device="cpu", seed=3)


def test_reproduce_lists_the_experiments_or_runs_one(monkeypatch):
    catalogue = SimpleNamespace(listing=lambda: {"a": "The first.", "long": "The second."}, reproduce=Mock())
    monkeypatch.setitem(sys.modules, "unbraid.experiments.catalogue", catalogue)
    assert succeeds("reproduce").out == "a     The first.\nlong  The second.\n"
    succeeds("reproduce a")
    usual = {"budget": "quick", "output": Path("unbraid-results"), "seeds": None, "jobs": 1, "backend": None}
    catalogue.reproduce.assert_called_once_with("a", **usual, device="auto", only=None, dry_run=False)
    succeeds("reproduce a --seeds 3 --jobs 2 --only x=1 --only y=2 --dry-run --device cpu")
    chosen = usual | {"seeds": 3, "jobs": 2, "device": "cpu", "only": ["x=1", "y=2"], "dry_run": True}
    catalogue.reproduce.assert_called_with("a", **chosen)
    catalogue.reproduce.side_effect = InputError(Argument("budget", "all"), "is unknown.")
    assert command("reproduce a --budget all").err == "Error: --budget all is unknown.\n"
