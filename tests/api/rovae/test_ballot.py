"""The ballot shows items, keeps every answer, and its file is a table of votes."""

import base64
import io
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import unbraid
from unbraid.data import read_comparisons

pytest.importorskip("ipywidgets")


def shown(ballot):
    return [side.value for side in ballot.widget.children[1].children]


def click(ballot, label):
    next(button for button in ballot.widget.children[2].children if button.description == label).click()


def test_a_class_votes_into_one_file_and_gets_its_ranking(tmp_path):
    texts = pd.Series({f"t{k}": f"text number {k}" for k in range(8)})
    for seed, name in enumerate(("first", "second")):
        ballot = unbraid.Ballot(texts, tmp_path / "votes.csv", name, random_state=seed)
        for count in range(1, 15):
            left, right = ballot.pair
            assert texts[left] in shown(ballot)[0] and texts[right] in shown(ballot)[1]
            click(ballot, "Left" if left > right else "Right")
            assert len(pd.read_csv(tmp_path / "votes.csv")) == 14 * seed + count
    ranker = unbraid.ROVAE(trust="mixture").fit(None, tmp_path / "votes.csv")
    assert ranker.predict().corr(pd.Series(range(8), texts.index), method="spearman") > 0.95
    assert ranker.annotators()["votes"].to_dict() == {"first": 14, "second": 14}


def test_text_stays_text_and_a_tie_is_kept(tmp_path):
    texts = pd.Series({"=1+1": "<b>bold</b>", 'a,"b"': "plain"})
    ballot = unbraid.Ballot(texts, tmp_path / "votes.csv", "=me", ties=True)
    assert "&lt;b&gt;bold" in "".join(shown(ballot))
    click(ballot, "Tie")
    click(ballot, "Left")
    votes = read_comparisons(tmp_path / "votes.csv")
    assert set(votes.ids) == set(texts.index) and votes.to_frame()["tie"].tolist() == [True, False]
    assert '"\'=me"' in (tmp_path / "votes.csv").read_text()


def test_pictures_keep_their_size_and_pairs_their_group(tmp_path):
    (tmp_path / "images").mkdir()
    for k in range(4):
        Image.fromarray(np.full((100, 200, 3), (60 * k, 0, 9), np.uint8)).save(tmp_path / f"images/{k}.png")
    ballot = unbraid.Ballot(tmp_path / "images", tmp_path / "votes.csv", within=list("aabb"))
    for _ in range(5):
        left, right = (int(name[0]) for name in ballot.pair)
        picture = Image.open(io.BytesIO(base64.b64decode(re.search("base64,([^']*)", shown(ballot)[0])[1])))
        assert left // 2 == right // 2
        assert picture.size == (200, 100) and picture.getpixel((5, 5))[0] == 60 * left
        ballot.vote("left")
    assert "<img" in shown(unbraid.Ballot(np.zeros((3, 8, 8)), tmp_path / "other.csv"))[0]


def test_bad_input_loses_nothing(tmp_path):
    file = tmp_path / "votes.csv"
    file.write_text("winner,loser\na,b\n")
    with pytest.raises(unbraid.InputError, match="Choose another file"):
        unbraid.Ballot(["a", "b"], file)
    assert file.read_text() == "winner,loser\na,b\n"
    with pytest.raises(unbraid.InputError, match="images or one column of texts"):
        unbraid.Ballot(np.eye(3), tmp_path / "new.csv")

    file.write_text("left,right,outcome,annotator\n0,1,left,me")
    ballot = unbraid.Ballot(["a", "b"], file, " ")
    click(ballot, "Left")
    assert "Fill in your name" in ballot.widget.children[3].children[1].value
    with pytest.raises(unbraid.InputError, match="outcome"):
        ballot.vote("tie")
    unbraid.Ballot(["a", "b"], file).vote("right")
    assert pd.read_csv(file)["outcome"].tolist() == ["left", "right"]
