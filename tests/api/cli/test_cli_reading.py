"""The flags that read choices, grades, weights, nested fields and files of arrays."""

import json
from pathlib import Path

import pandas as pd
import pytest
from cli_support import refused, skip_drawing, succeeds

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"


@pytest.mark.parametrize(
    ("source", "flags", "said"),
    [
        ("votes.parquet", "", "2 vote(s) on 3 item(s)"),
        ("best_worst.csv", "", "2 best-worst choice(s) on 5 item(s)"),
        ("one_of_three.csv", "", "'elm' > 'fir', 'oak'"),
        ("case_twins.csv", "--no-match-case", "4 vote(s) on 3 item(s)"),
        ("index_twice.csv", "--match-case", "Classes (2)"),
        ("nested_export.json", "", "'annotations.result.value.selected'"),
        ("a,b,c,d/x,y,z,y", "--shown a,b,c --worst d", "'x', 'z' > 'y'"),
        ("choices_count.csv", "", "100 best choice(s)"),
        ("zero_is_unranked.csv", "--ranks 0,1,2,3 --unranked 0", "'elm' > 'fir' > 'oak'."),
        ("zero_is_unranked.csv", "--ranks 0,1,2,3 --unranked ''", "'yew' > 'elm'"),
        ("weight_thousands_points.csv", "--decimal ,", "Weights run from 900 to 1250"),
        ("a,b,c/x,y,z", "--order c,a,b", "'z' > 'x' > 'y'"),
        ("g,who,r/1,x,2/1,y,1", "--shown who --ranks r --answer g", "'y' > 'x'"),
        ("left,right,g/x,y,-3/x,y,1", "--grade g --left-wins -3", "[0, 1, 0, 1]"),
        ("left,right,p,w/x,y,0.2,0.5", "--probability p --weight w", "Weights run from 0.5"),
    ],
)
def test_inspect_says_what_it_read(source, flags, said, tmp_path):
    path = FAULTS / source
    if "," in source:
        path = tmp_path / "votes.csv"
        path.write_text(source.replace("/", "\n"))
    assert said in succeeds(f"inspect {path} {flags}").out


def test_errors_about_choices_name_flags():
    assert "use --shown with --best" in refused(f"inspect {FAULTS}/best_worst.csv --outcome BestItem")
    assert "--grade is for pairs, and --shown" in refused(
        f"inspect {FAULTS}/best_worst.csv --shown 0 --grade 1"
    )
    assert "--no-match-case" in succeeds(f"inspect {FAULTS}/case_twins.csv").err


def test_the_decimal_mark_reaches_the_covariates(tmp_path):
    command = f"fit rovae {FAULTS}/covariate_thousands_commas.csv --covariate 'length_a - length_b'"
    command += f" --validation-fraction 0 -o {tmp_path}/run"
    assert "--decimal ." in refused(command)
    succeeds(f"{command} --decimal .")
    assert pd.read_csv(tmp_path / "run/effects.csv")["effect"].iloc[0] > 0


def test_one_file_of_arrays_gives_items_and_labels(tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    file = FAULTS / "images_and_labels.npz"
    succeeds(f"fit diva {file} {file} --key train_images --label train_labels --steps 2 -o {tmp_path}/run")
    predictions = pd.read_csv(tmp_path / "run/predictions.csv")
    assert (len(predictions), predictions["label"].nunique()) == (8, 2)


def test_an_anndata_file_gives_items_labels_and_domains(toy, tmp_path, monkeypatch):
    anndata = pytest.importorskip("anndata")
    skip_drawing(monkeypatch)
    monkeypatch.chdir(tmp_path)
    obs = pd.DataFrame({"type": toy.y, "donor": toy.domains}, index=[f"cell{row}" for row in range(60)])
    anndata.AnnData(toy.features, obs).write_h5ad("cells.h5ad")
    succeeds("fit diva cells.h5ad cells.h5ad --label type --domain donor --steps 2 --no-refit -o run")
    predictions = pd.read_csv("run/predictions.csv", index_col="item")
    assert predictions[["label", "domain"]].to_numpy().tolist() == obs.to_numpy().tolist()
    succeeds("predict run cells.h5ad -o new.csv")
    assert list(pd.read_csv("new.csv")["item"]) == list(obs.index)


def test_a_backbone_without_items_needs_texts_in_the_votes(tmp_path):
    (tmp_path / "ids.csv").write_text("winner,loser\n001.png,002.png\n")
    assert "holds only ids" in refused(f"fit rovae {tmp_path}/ids.csv --backbone any -o {tmp_path}/run")
    chats = {side: [{"role": "assistant", "content": f"The {side} one"}] for side in ("chosen", "rejected")}
    (tmp_path / "chats.jsonl").write_text(json.dumps(chats))
    error = refused(f"fit rovae {tmp_path}/chats.jsonl --backbone any -o {tmp_path}/run")
    flags = "--winner chosen.-1.content and --loser rejected.-1.content"
    assert flags in error
    said = succeeds(f"inspect {tmp_path}/chats.jsonl {flags.replace(' and', '')}").out
    assert "'The chosen one' beats 'The rejected one'" in said
