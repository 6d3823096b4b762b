"""A ballot's file keeps one form and every vote, whoever else writes to it."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from filelock import FileLock

from unbraid import InputError
from unbraid.data import read_comparisons
from unbraid.rovae.ballot_file import BallotFile, Vote

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
IDS = ["tea", "cocoa", "café", "=1+1"]
VOTE = Vote("café", "=1+1", "right", "Zoë")

pytestmark = pytest.mark.filterwarnings("ignore:.*(cp1252|Windows-1252)")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "votes.csv"


def first_lines(name, count):
    return b"".join((FAULTS / name).read_bytes().splitlines(keepends=True)[:count])


def test_votes_follow_a_spreadsheets_semicolons(path):
    file = BallotFile(path, IDS, {})
    path.write_bytes(saved := first_lines("ballot_after_excel_semicolons.csv", 7))
    for _ in range(12):
        file.add(VOTE)
    assert path.read_bytes() == saved + 12 * '"café";"\'=1+1";"right";"Zoë"\r\n'.encode()
    votes = read_comparisons(path)
    assert len(votes) == file.count == 18 and set(votes.ids) == set(IDS) and votes.annotators == ["Zoë"]


def test_votes_follow_a_spreadsheets_encoding(path):
    path.write_bytes(first_lines("ballot_after_excel_ansi.csv", 2))
    file = BallotFile(path, IDS, {})
    file.add(VOTE)
    votes, content = read_comparisons(path), path.read_bytes()
    assert len(votes) == 2 and votes.annotators == ["Zoë"] and set(votes.ids) == set(IDS)
    with pytest.raises(InputError, match=r"has no 'Ł'\. Save it as CSV UTF-8"):
        file.add(VOTE._replace(annotator="Łucja"))
    assert path.read_bytes() == content


@pytest.mark.parametrize("lines", [8, 19])
def test_a_file_of_two_forms_is_refused_and_left_alone(lines, path):
    path.write_bytes(content := first_lines("ballot_after_excel_semicolons.csv", lines))
    with pytest.raises(InputError, match="separat"):
        BallotFile(path, IDS, {})
    assert path.read_bytes() == content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_adding_and_removing_touch_no_other_row(encoding, separator, path):
    header = "Annotator,notes,left,right,outcome,\r\n"
    noted = 'Zoë,"two\nlines",café,\'=1+1,right,\r\n'
    other = "Zoë,sure,tea,cocoa,left,\r\n"
    path.write_bytes((header + noted + other).replace(",", separator).encode(encoding))
    file, before = BallotFile(path, IDS, {}), path.read_bytes()
    file.add(VOTE)
    assert file.votes().to_frame().iloc[-1].tolist() == ["Zoë", "=1+1", "café", False]
    assert file.remove(VOTE) and path.read_bytes() == before
    assert file.remove(VOTE) and not file.remove(VOTE) and file.count == 1
    assert path.read_bytes() == (header + other).replace(",", separator).encode(encoding)


def test_voters_who_add_and_take_back_at_once_lose_nothing(path):
    def sit(name):
        file, vote = BallotFile(path, IDS, {}), VOTE._replace(annotator=name)
        for _ in range(5):
            file.add(vote)
            file.add(vote)
            assert file.remove(vote)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(sit, "abcd"))
    assert read_comparisons(path).to_frame()["annotator"].value_counts().to_dict() == dict.fromkeys("abcd", 5)


def test_nothing_is_written_while_another_holds_the_lock(path, monkeypatch):
    monkeypatch.setattr("unbraid.rovae.ballot_file._PATIENCE", 0)
    file, before = BallotFile(path, IDS, {}), path.read_bytes()
    with FileLock(path.with_name(".votes.csv.lock")), pytest.raises(InputError, match="Another ballot"):
        file.add(VOTE)
    assert path.read_bytes() == before


def test_a_failed_write_leaves_no_part_of_its_row(path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    file, before = BallotFile(path, IDS, {}), path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        file.add(VOTE)
    assert path.read_bytes() == before and file.count == 0


def test_ids_that_a_spreadsheet_respelled_keep_their_votes_and_stay_one_item(path):
    file, vote = BallotFile(path, ["007", "008", "true"], {}), Vote("007", "true", "left", "me")
    file.add(vote)
    path.write_text("left,right,outcome,annotator\n7,TRUE,left,me\n8,7,left,me\n8,milk,left,you\n")
    file = BallotFile(path, ["007", "008", "true"], {})
    assert file.votes().to_frame()[["winner", "loser"]].values.tolist() == [["007", "true"], ["008", "007"]]
    assert file.strangers == ["milk"]
    file.add(vote)
    assert sorted(read_comparisons(path).ids) == ["7", "8", "TRUE", "milk"]
    assert file.remove(vote) and file.remove(vote) and file.count == 2


def test_an_id_that_two_items_could_have_lost_their_zeros_to_is_given_to_neither(path):
    path.write_text("left,right,outcome,annotator\n7,a,left,me\na,b,left,me\n")
    file = BallotFile(path, ["07", "007", "a", "b"], {})
    assert len(file.votes()) == 1 and file.strangers == ["7"]
