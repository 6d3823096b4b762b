"""The ballot shows items, keeps every answer, and its file is a table of votes."""

import base64
import html
import io
import itertools
import re
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import unbraid
from unbraid.data import read_comparisons

ipywidgets = pytest.importorskip("ipywidgets")

DRINKS = pd.Series({"tea": "A pot of tea", "cocoa": "Hot cocoa", "café": "An espresso"})


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    """Two seconds pass between a pair and a click."""
    monkeypatch.setattr("unbraid.rovae.ballot_view.monotonic", itertools.count(0, 2).__next__)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "votes.csv"


def shown(ballot):
    return [side.value for side in ballot.widget.children[1].children]


def button(ballot, label):
    buttons = [*ballot.widget.children[2].children, *ballot.widget.children[3].children[1].children]
    return next(button for button in buttons if button.description == label)


def click(ballot, label):
    button(ballot, label).click()


def status(ballot):
    return html.unescape(" ".join(re.sub("<[^>]*>", " ", ballot.widget.children[4].value).split()))


def rows(file):
    return list(pd.read_csv(file, dtype=str).itertuples(index=False, name=None))


def test_a_class_votes_into_one_file_and_gets_its_ranking(tmp_path):
    texts = pd.Series({f"t{k}": f"text number {k}" for k in range(8)})
    for seed, name in enumerate(("first", "second")):
        ballot = unbraid.Ballot(texts, tmp_path / "votes.csv", name, random_state=seed)
        for count in range(1, 15):
            left, right = ballot.pair
            assert texts[left] in shown(ballot)[0] and texts[right] in shown(ballot)[1]
            click(ballot, "Left" if left > right else "Right")
            assert len(pd.read_csv(tmp_path / "votes.csv")) == 14 * seed + count
    ranker = unbraid.ROVAE().fit(None, tmp_path / "votes.csv")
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


def test_showing_a_pair_decodes_no_other_picture(tmp_path, monkeypatch):
    (tmp_path / "images").mkdir()
    for k in range(6):
        Image.new("L", (100 + k, 80), 40 * k).save(tmp_path / f"images/{k}.png")
    ballot = unbraid.Ballot(tmp_path / "images", tmp_path / "votes.csv", random_state=0)
    opened = Mock(wraps=Image.open)
    monkeypatch.setattr(Image, "open", opened)
    for _ in range(3):
        opened.reset_mock()
        ballot.vote("left")
        assert opened.call_count <= 2 * 3  # each file's header, and its pixels at two sizes


def test_bad_input_loses_nothing(tmp_path):
    file = tmp_path / "votes.csv"
    file.write_text("winner,loser\na,b\n")
    with pytest.raises(unbraid.InputError, match="choose another file"):
        unbraid.Ballot(["a", "b"], file)
    assert file.read_text() == "winner,loser\na,b\n"
    with pytest.raises(unbraid.InputError, match="images or one column of texts"):
        unbraid.Ballot(np.eye(3), tmp_path / "new.csv")

    with pytest.raises(unbraid.InputError, match=r"ends in \.csv"):
        unbraid.Ballot(DRINKS, tmp_path / "votes.xlsx")

    file.write_text("left,right,outcome,annotator\ntea,cocoa,left,me")
    with pytest.raises(unbraid.InputError, match="votes on other items"):
        unbraid.Ballot(["a", "b"], file)
    ballot = unbraid.Ballot(DRINKS, file, " ")
    click(ballot, "Left")
    assert status(ballot) == "votes.csv holds 1 vote. The vote was not saved. Fill in your name."
    with pytest.raises(unbraid.InputError, match="outcome"):
        ballot.vote("tie")
    unbraid.Ballot(DRINKS, file).vote("right")
    assert pd.read_csv(file)["outcome"].tolist() == ["left", "right"]


def test_a_click_counts_only_for_the_pair_that_it_saw(file):
    ballot = unbraid.Ballot(DRINKS, file, "me")
    pair, left, right = ballot.pair, button(ballot, "Left"), button(ballot, "Right")
    for queued in (left, left, right):  # all were sent before the screen changed
        queued.click()
    assert rows(file) == [(*pair, "left", "me")]
    assert "(left) was saved. votes.csv holds 1 vote." in status(ballot) and "not counted" in status(ballot)


def test_the_second_half_of_a_double_click_does_not_vote_on_the_next_pair(file, monkeypatch):
    ballot = unbraid.Ballot(DRINKS, file, "me")
    for now, label, saved in [
        (9, "Left", 1),
        (9.2, "Left", 1),
        (11, "Right", 2),
        (13, "Undo", 1),
        (13.2, "Undo", 1),
    ]:
        monkeypatch.setattr("unbraid.rovae.ballot_view.monotonic", itertools.repeat(now).__next__)
        click(ballot, label)
        assert len(rows(file)) == saved


def test_the_wait_for_a_fit_is_shown_and_takes_no_votes(file, monkeypatch):
    ballot, seen, fit = unbraid.Ballot(DRINKS[:2], file, "me"), [], unbraid.ROVAE.fit

    def watched(*arguments, **options):
        seen.append((status(ballot), button(ballot, "Right").disabled))
        click(ballot, "Right")
        return fit(*arguments, **options)

    monkeypatch.setattr(unbraid.ROVAE, "fit", watched)
    click(ballot, "Left")
    ((text, disabled),) = seen
    assert "was saved. votes.csv holds 1 vote. Please wait" in text and disabled
    assert status(ballot) == "Your vote (left) was saved. votes.csv holds 1 vote."
    assert len(rows(file)) == 1 and not button(ballot, "Right").disabled


def test_undo_takes_back_ones_own_votes_and_asks_again(file):
    mine, other = unbraid.Ballot(DRINKS, file, "me"), unbraid.Ballot(DRINKS, file, "other")
    assert button(mine, "Undo").disabled
    first, theirs = mine.pair, other.pair
    click(mine, "Left")
    second = mine.pair
    click(mine, "Right")
    click(other, "Left")
    click(mine, "Undo")
    assert mine.pair == second and "taken back. votes.csv holds 2 votes." in status(mine)
    click(mine, "Undo")
    assert mine.pair == first and DRINKS[first[0]] in shown(mine)[0] and button(mine, "Undo").disabled
    click(mine, "Right")
    assert rows(file) == [(*theirs, "left", "other"), (*first, "right", "me")] and mine.pair == second

    file.write_bytes(file.read_bytes().replace(b'"me"', b'"renamed"'))
    click(mine, "Undo")
    assert "nothing was taken back" in status(mine) and len(rows(file)) == 2 and mine.pair == second
    with pytest.raises(unbraid.InputError, match="no vote to take back"):
        mine.undo()


def test_another_voters_further_item_does_not_stop_the_fit(file):
    ballot = unbraid.Ballot(DRINKS[:2], file, "me")
    with file.open("a") as votes:
        votes.write("juice,tea,left,other\n")
    click(ballot, "Left")
    unused = "Those on unknown ids ('juice') do not guide the pairs."
    assert status(ballot) == f"Your vote (left) was saved. votes.csv holds 2 votes. {unused}"


def test_voting_goes_on_when_the_fit_fails(file):
    ballot, pairs = unbraid.Ballot(DRINKS, file, "me"), []
    with file.open("a") as votes:
        votes.write("cocoa,tea,lfet,other\n")
    for _ in range(6):
        pairs.append(ballot.pair)
        click(ballot, "Left")
    assert [row[:2] for row in rows(file)[1:]] == pairs and len(set(map(frozenset, pairs[3:]))) == 3
    assert re.search("was saved. votes.csv holds 7 votes. The pairs are random.*line 2", status(ballot))
    file.write_bytes(file.read_bytes().replace(b"lfet", b"left"))
    for _ in range(3):
        click(ballot, "Left")
    assert status(ballot) == "Your vote (left) was saved. votes.csv holds 10 votes."


def test_a_vote_that_cannot_be_saved_says_so_and_keeps_its_pair(file):
    ballot = unbraid.Ballot(DRINKS, file, "me")
    click(ballot, "Left")
    pair, content = ballot.pair, file.read_bytes()
    file.write_bytes(content + b'"tea')
    click(ballot, "Left")
    assert re.match("votes.csv holds 1 vote. The vote was not saved.*line 3", status(ballot))
    file.write_bytes(content)
    click(ballot, "Right")
    assert rows(file)[1:] == [(*pair, "right", "me")]


@pytest.mark.parametrize("items", [["Tea", "Coffee", "Cocoa"], np.random.default_rng(0).random((3, 8, 8))])
def test_items_without_ids_may_grow_but_not_change(items, file):
    unbraid.Ballot(items[::-1], file)  # without votes, nothing is settled
    ballot, opened_early = unbraid.Ballot(items[:2], file), unbraid.Ballot(items[1:], file)
    ballot.vote("left")
    with pytest.raises(unbraid.InputError, match=r"items have changed.*item 0"):
        unbraid.Ballot(items[1:], file)
    with pytest.raises(unbraid.InputError, match=r"not saved\. The items have changed"):
        opened_early.vote("left")
    unbraid.Ballot(items, file).vote("left")
    assert len(rows(file)) == 2

    file.with_name("votes.items.json").unlink()
    with pytest.warns(unbraid.InputWarning, match="same order as before"):
        unbraid.Ballot(items, file).vote("left")
    file.unlink()
    unbraid.Ballot(items[1:], file).vote("left")
    assert len(rows(file)) == 1


def test_texts_of_any_length_take_the_same_room(file):
    ballot = unbraid.Ballot(["Short.", "Long. " * 500], file)
    assert [re.search(r"[; ]height: (\d+)px", side)[1] for side in shown(ballot)] == ["320", "320"]


def test_it_is_displayed_without_the_method_that_ipywidgets_7_lacks(file, monkeypatch):
    monkeypatch.delattr(ipywidgets.Widget, "_repr_mimebundle_", raising=False)
    ballot = unbraid.Ballot(DRINKS, file)
    view = ballot._repr_mimebundle_()["application/vnd.jupyter.widget-view+json"]
    assert view == {"model_id": ballot.widget.model_id, "version_major": 2, "version_minor": 0}


@pytest.mark.parametrize("notes", ["", ",notes"])
def test_a_file_with_one_tie_is_opened_again(notes, file):
    file.write_text(f'left,right,outcome,annotator{notes}\n"tea","cocoa","tie","me"\n')
    ballot = unbraid.Ballot(DRINKS, file, "me", ties=True)
    for label in ("Tie", "Tie", "Tie", "Left", "Left", "Left"):
        click(ballot, label)
        assert "random" not in status(ballot)
    assert read_comparisons(file).tie.tolist() == 4 * [True] + 3 * [False]
