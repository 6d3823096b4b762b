"""`fit` and `predict`, from files to files."""

import errno
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cli_support import command, contents, refused, skip_drawing, succeeds, write_inputs

import unbraid
from unbraid.data.tables.reader import read_table

QUICK = "-o run --seed 0 --device cpu --batch-size 20 --steps"


@pytest.fixture(autouse=True)
def _inputs(tmp_path, toy, monkeypatch):
    write_inputs(tmp_path, toy)
    monkeypatch.chdir(tmp_path)
    skip_drawing(monkeypatch)


def table(path):
    return pd.read_csv(path, index_col="item")


def report():
    return Path("run/report.html").read_text(encoding="utf-8")


def test_rovae_on_images_counts_its_votes_and_tests_on_unseen_pairs():
    votes = pd.read_csv("votes.csv").assign(tie=False)
    odd = [["ann", "lost.png", "001.png", False], ["ann", "001", "001", False], ["ann", "001", "002", True]]
    pd.concat([pd.DataFrame(odd, columns=votes.columns), votes]).to_csv("votes.csv", index=False)
    result = succeeds(f"fit rovae images votes.csv --skip-unknown {QUICK} 5")

    names = ["annotators.csv", "model", "posterior.nc", "report.html", "scores.csv", "suggestions.csv"]
    assert sorted(path.name for path in Path("run").iterdir()) == [*names, "trust.csv"]
    scores, trust = table("run/scores.csv")["score"], pd.read_csv("run/trust.csv")
    assert scores.is_monotonic_decreasing and trust["line"].tolist() == list(range(3, 605))
    held = trust[trust["held_out"]]
    share = np.mean(held["held_out_margin"] > 0)
    pairs = len(set(map(frozenset, zip(held["winner"], held["loser"], strict=True))))
    assert f"held-out votes: {share:.1%}" in result.out and f"on {pairs} random pairs" in result.out
    assert f"603 votes, 2 could not be used and {len(held)} were held out of a first fit" in result.out
    for note in (
        "1 of 603 votes with an unknown id",
        "1 that compare an item with itself",
    ):
        assert note in result.err and note in report()
    assert f"{share:.1%}" in report() and "ranked from 601\n" in report()
    assert "--trust" not in report()
    with xr.open_dataset("run/posterior.nc", group="posterior", engine="h5netcdf") as posterior:
        assert posterior["u"]["item"].values.tolist() == sorted(scores.index)

    succeeds("predict run images/007.png -o one.csv")
    assert table("one.csv")["score"].to_dict() == pytest.approx({"007.png": scores["007.png"]}, abs=1e-5)
    assert "fitted on images" in refused("predict run features.csv -o other.csv")
    assert "is an input" in refused("predict run images -o images/007.png --overwrite")


def test_rovae_without_items_finds_the_order_and_the_reversed_annotator(toy):
    succeeds("fit rovae votes.csv -o run --seed 0 --device cpu")
    assert np.corrcoef(table("run/scores.csv")["score"].sort_index(), toy.t)[0, 1] > 0.8
    assert pd.read_csv("run/annotators.csv")["annotator"][0] == "reversed"
    for shown in ("Trust score", "a guess", "two groups", "Mean w"):
        assert shown in report()
    assert "fitted without ITEMS" in refused("predict run images -o new.csv")


def test_ids_that_look_like_formulas_stay_text_in_every_table():
    Path("votes.csv").write_text("annotator,winner,loser\n@ann,=1+1,007\n@ann,007,+NA\n")
    assert "untested" in succeeds(f"fit rovae votes.csv --validation-fraction 0 {QUICK} 2").out
    for path in Path("run").glob("*.csv"):
        assert not re.search(r'(^|,)"?[=+@]', path.read_text(), re.MULTILINE), path
    assert set(read_table("run/scores.csv").frame["item"]) == {"=1+1", "007", "+NA"}
    assert "Not tested" in report()


def test_rovae_takes_domains_from_the_table_of_items():
    succeeds(f"fit rovae everything.csv votes.csv --domains everything.csv --exclude label {QUICK} 2")
    ranker = unbraid.load("run")
    assert ranker.domains_ == ["north", "south"]
    assert ranker.inputs_.preprocessor.feature_names == ["a", "b", "c"]


def test_diva_on_images_keeps_a_held_out_domain_from_training():
    labels = pd.read_csv("labels.csv").assign(site=[7, 8, 9, 10] * 15)
    labels.loc[labels["site"] == 10, "label"] = None
    labels[::-1].to_csv("labels.csv", index=False)
    out = succeeds(f"fit diva images labels.csv --hold-out-domain 9 --validation-fraction 0.3 {QUICK} 3").out

    assert unbraid.load("run").domains_.tolist() == [7, 8, 10]
    found = table("run/predictions.csv")
    assert found["label"].fillna("").tolist() == labels["label"].fillna("").tolist()
    tested = found[found["held_out"] & found["label"].notna()]
    right, unseen = tested["label"] == tested["held_out_predicted"], tested["domain"] == 9
    assert f"in unseen domains: {right[unseen].mean():.1%} of 10" in out
    assert f"on held-out items: {right[~unseen].mean():.1%} of {(~unseen).sum()}" in out
    assert re.search(r"10 +no labels to test on", out)
    assert "As each domain" in report()


def test_diva_leaves_each_domain_out_or_says_that_its_figure_is_for_seen_ones():
    out = succeeds(f"fit diva everything.csv everything.csv --leave-domains-out {QUICK} 3").out
    found = pd.read_csv("run/domains.csv")
    assert found["domain"].tolist() == ["north", "south"] and found["rows"].sum() == 40
    assert f"in an unseen domain: {found['accuracy_diva'].mean():.1%}, and" in out
    assert f"Logistic regression: {found['accuracy_logistic'].mean():.1%}" in out
    assert "DIVA, adapted" in report() and "calibration_error_adapted" in found
    assert "right in an unseen domain" in report() and "Results per class" in report()

    out = succeeds(f"fit diva everything.csv everything.csv --overwrite {QUICK} 3").out
    assert (
        "seen domains only" in out and "of seen domains" in report() and not Path("run/domains.csv").exists()
    )
    one_left = f"fit diva images labels.csv --hold-out-domain north --leave-domains-out --overwrite {QUICK} 3"
    assert "at least two training domains" in refused(one_left)


def test_diva_takes_rows_without_a_domain_but_never_into_a_test_of_unseen_domains():
    everything = pd.read_csv("everything.csv")
    everything.loc[::7, "site"] = None
    everything.to_csv("gaps.csv", index=False)
    out = succeeds(f"fit diva gaps.csv gaps.csv --leave-domains-out {QUICK} 2").out
    assert "Without a domain: 9 item(s)" in out and table("run/predictions.csv")["domain"].isna().sum() == 9
    assert pd.read_csv("run/domains.csv")["rows"].sum() == len(everything.dropna())
    assert "every item's domain" in refused("fit diva gaps.csv gaps.csv --hold-out-domain north -o other")

    succeeds("predict run gaps.csv --adapt -o adapted.csv")
    adapted, plain = table("adapted.csv")[::7], table("run/predictions.csv")[::7]
    np.testing.assert_allclose(adapted["confidence"], plain["confidence"], atol=1e-5)


def test_diva_reads_classes_and_domains_from_folders():
    for name, label, site in pd.read_csv("labels.csv").fillna("unlabelled").to_numpy():
        Path("tree", site, label).mkdir(parents=True, exist_ok=True)
        shutil.copy(Path("images", name), Path("tree", site, label))
    assert "(20 without a label)" in succeeds(f"fit diva tree tree {QUICK} 1").out
    assert table("run/predictions.csv").loc["south/unlabelled/003.png", "domain"] == "south"


@pytest.mark.parametrize("labels", ["everything.csv", "labels.csv"])
def test_diva_never_learns_from_a_label_column_and_predicts_by_column_name(labels):
    everything = pd.read_csv("everything.csv").assign(code=["1", "2", "x"] * 20)
    everything.to_csv("everything.csv", index=False)
    succeeds(f"fit diva everything.csv {labels} --categorical code {QUICK} 3")
    features = unbraid.load("run").inputs_.preprocessor.feature_names
    assert features == ["a", "b", "c", "code=1", "code=2", "code=x"]

    everything[["code", "c", "id", "b", "a"]].to_csv("new.csv", index=False, sep=";", decimal=",")
    succeeds("predict run new.csv -o out.csv")
    pd.testing.assert_frame_equal(table("out.csv"), table("run/predictions.csv").iloc[:, 3:-1])
    assert "no column 'code'" in refused("predict run features.csv -o out.csv --overwrite")


def test_a_finished_run_is_replaced_only_when_asked_and_only_by_a_trained_model(tmp_path):
    succeeds(f"fit rovae votes.csv {QUICK} 2")
    Path("run/notes.txt").write_text("mine")
    before = contents(tmp_path)
    assert "holds a finished run" in refused(f"fit rovae votes.csv {QUICK} 2")
    assert "holds a finished run" in refused(f"fit rovae votes.csv --resume {QUICK} 2")
    assert "--draws" in refused(f"fit rovae votes.csv --overwrite --inference nuts --draws 1 {QUICK} 2")
    assert contents(tmp_path) == before

    succeeds(f"fit diva features.csv labels.csv --overwrite {QUICK} 1")
    left = sorted(path.name for path in Path("run").iterdir())
    assert left == ["model", "notes.txt", "predictions.csv", "report.html"]


def test_a_full_disk_after_training_loses_no_step(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr("unbraid.cli.fit_rovae.write_csv", full)
        result = command(f"fit rovae features.csv votes.csv {QUICK} 4")
    assert result.status == 1 and "Free some space" in result.err and "with --resume" in result.err

    checkpoint = Path("run/checkpoint.safetensors").read_bytes()
    assert "Add --resume" in refused(f"fit rovae features.csv votes.csv {QUICK} 4")
    assert "with other --steps" in refused(f"fit rovae features.csv votes.csv --resume {QUICK} 5")
    assert "--alpha" in refused(f"fit rovae features.csv votes.csv --overwrite --alpha 0 {QUICK} 4")
    assert Path("run/checkpoint.safetensors").read_bytes() == checkpoint
    assert "from step 4" in succeeds(f"fit rovae features.csv votes.csv --resume {QUICK} 4").out
    assert Path("run/report.html").exists() and not Path("run/checkpoint.safetensors").exists()


def test_a_backbone_is_reported_at_its_own_size_and_adapts_like_a_table(toy):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.ViTModel(transformers.ViTConfig(image_size=32, **sizes)).save_pretrained("encoder")
    succeeds(f"fit diva images labels.csv --backbone encoder --backbone-size 32 --no-refit {QUICK} 2")
    assert "The backbone sees the images at 32x32." in report()
    assert "Adapted to south" in succeeds("predict run images --adapt --domains labels.csv -o new.csv").out
    diva = unbraid.load("run")
    images = unbraid.data.read_items("images")
    assert diva.features(images).shape == diva.correct(images).shape == (60, 16)
