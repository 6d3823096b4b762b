"""Votes from pandas, survey tools and spreadsheets are read rightly, or refused by their cause."""

import io

import numpy as np
import pandas as pd
import pytest

from unbraid.data import InputError, InputWarning, read_choices, read_comparisons, read_labels, read_votes
from unbraid.data.labels.codes import encode_labels
from unbraid.rovae.questions import covariate_values

pytestmark = pytest.mark.filterwarnings("error::unbraid.data.InputWarning")
GAMES = pd.DataFrame({"winner": list("aaabbc"), "loser": list("bbbccd")})
WINS = "a>b a>b a>b b>c b>c c>d"
SIZES = GAMES.groupby(["winner", "loser"]).size()


def table(text):
    return pd.read_csv(io.StringIO(text.replace("/", "\n")), dtype=str)


def wins(votes):
    pairs = (f"{v.winner}{'=' if v.tie else '>'}{v.loser}" for v in votes.to_frame().itertuples())
    return " ".join(sorted(pairs))


@pytest.mark.parametrize("header", ["size", "Size", "len", 0])
def test_the_sizes_of_groups_count_the_votes(header, tmp_path):
    counted = SIZES.reset_index(name=header)
    counted.to_csv(tmp_path / "votes.csv", index=False)
    for source in (counted, tmp_path / "votes.csv"):
        with pytest.warns(InputWarning, match="was read as the number of votes"):
            assert wins(read_comparisons(source)) == WINS
    assert wins(read_comparisons(counted, count=str(header))) == WINS
    assert len(read_comparisons(counted, ignore=str(header))) == 3


def test_an_unknown_outcome_beside_both_sides_may_be_a_tie():
    votes = pd.DataFrame({"left": "a", "right": "b", "outcome": ["left", "right", "egal"]})
    with pytest.raises(InputError, match=r"'egal' is not a known outcome.*give it as tie="):
        read_comparisons(votes)
    assert read_comparisons(votes, tie="egal").tie.tolist() == [False, False, True]


def test_other_headers_of_counts_are_used_or_questioned():
    assert wins(read_comparisons(SIZES.reset_index(name="COUNT(*)"))) == WINS
    twice = pd.concat(2 * [SIZES.reset_index(name="size")])
    dated = SIZES.reset_index(name="size").assign(day=["Mon", "Tue", "Wed"])
    headers = ("games", "Total", "times_chosen", "n_picks", "Respondents", "choice_count")
    assert len(read_comparisons(SIZES.reset_index(name="n_tokens"))) == len(SIZES)
    for doubtful in (*(SIZES.reset_index(name=header) for header in headers), twice, dated):
        header = doubtful.columns[2]
        with pytest.raises(InputError, match=f"'{header}' may count the votes.*count= or ignore="):
            read_comparisons(doubtful)
        assert len(read_comparisons(doubtful, count=header)) == doubtful[header].sum()
        assert len(read_comparisons(doubtful, ignore=header)) == len(doubtful)
    shares = GAMES.value_counts(normalize=True).reset_index()
    with pytest.raises(InputError, match=r"'proportion' may hold each row's share.*weight="):
        read_comparisons(shares)
    assert read_comparisons(shares, weight="proportion").weight.tolist() == [3 / 6, 2 / 6, 1 / 6]
    scores = table("home,away,x,y,total/a,b,2,1,3")
    assert len(read_comparisons(scores, left_score="x", right_score="y")) == 1
    assert len(read_comparisons(pd.DataFrame([[5, "a", "b"]]), winner=1, loser=2)) == 1
    assert len(read_comparisons(GAMES.assign(size="large"))) == 6


def test_a_faulty_size_is_refused_and_not_passed_over():
    with pytest.warns(InputWarning), pytest.raises(InputError, match="row 1: the count 'many'"):
        read_comparisons(table("winner,loser,size/a,b,3/b,c,many"))


def test_a_size_counts_wide_choices_but_not_long_ones():
    with pytest.warns(InputWarning, match="number of votes"):
        assert len(read_votes(table("item1,item2,item3,best,size/a,b,c,b,4"))) == 4
    assert len(read_votes(table("answer,item,rank,size/1,a,1,2/1,b,2,2"))) == 1


@pytest.mark.parametrize("axes", [["winner", "loser"], ["loser", "winner"]])
@pytest.mark.parametrize("games", [GAMES, GAMES.replace("d", "a"), GAMES.replace("d", "b")])
def test_a_crosstab_is_read_as_its_corner_says(axes, games, tmp_path):
    crosstab = pd.crosstab(*(games[axis] for axis in axes))
    crosstab.to_csv(tmp_path / "wins.csv")
    for source in (crosstab, tmp_path / "wins.csv"):
        assert wins(read_comparisons(source, layout="matrix")) == wins(read_comparisons(games))


def test_extra_columns_keep_their_files_decimal_mark(tmp_path):
    (tmp_path / "votes.csv").write_text("left;right;winner;km;fee\na;b;a;1.250;0,5\nb;c;c;900;1,125\n")
    extra = read_comparisons(tmp_path / "votes.csv").extra
    for columns in (extra, extra[["km", "fee"]].copy(), {name: extra[name] for name in extra}):
        assert covariate_values(columns, ["km", "fee"], 2).tolist() == [[1250, 0.5], [900, 1.125]]
    assert covariate_values(extra.iloc[0], ["km"], 1).tolist() == [[1250]]
    assert covariate_values(extra.assign(own=1.125), ["own"], 2).tolist() == [[1.125], [1.125]]


def test_floats_have_no_thousands_mark():
    votes = read_comparisons(GAMES[:2].assign(weight=[1.125, 2.0]), decimal=",")
    assert votes.weight.tolist() == [1.125, 2]


@pytest.mark.parametrize(
    "text", ["HomeTeam,AwayTeam,result/a,b,H/b,c,D/a,c,A", "White,Black,Result/a,b,1-0/b,c,½-½/a,c,0-1"]
)
def test_football_and_chess_need_no_arguments(text):
    assert wins(read_votes(table(text))) == "a>b b=c c>a"


def test_respondents_answers_to_one_task_stay_apart():
    choices = read_votes(table("respondent,task,item,rank/u,1,a,1/u,1,b,2/v,1,c,2/v,1,d,1"))
    assert choices.annotators == ["u", "v"] and choices.rank.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "text",
    [
        "who,task,item,rank/u,1,a,1/u,1,b,2/v,1,c,2/v,1,d,1",
        "who,task,item,rank/u,1,a,1/v,1,a,2/u,1,b,2/v,1,b,1",
        "who,task,item,best/u,1,a,1/u,1,b,0/v,1,c,0/v,1,d,1",
        "who,task,item,best/u,1,a,a/u,1,b,a/v,1,c,d/v,1,d,d",
    ],
)
def test_an_unknown_header_for_people_does_not_merge_their_answers(text):
    with pytest.raises(InputError, match=r"several answers, which 'who' tells apart.*annotator='who'"):
        read_votes(table(text), skip_bad=True)
    for options in ({"annotator": "who"}, {"answer": ["task", "who"]}):
        assert read_votes(table(text), **options).rank.tolist() == [[0, 1], [1, 0]]


def test_a_column_about_the_items_does_not_part_an_answer():
    assert len(read_votes(table("sex,race,item,place/f,1,a,1/f,1,b,1/m,1,c,3/m,1,d,4"))) == 1
    tied = table("sex,race,item,place/f,1,a,1/f,1,b,3/m,1,c,1/m,1,d,4")
    assert read_votes(tied, ignore="sex").rank.tolist() == [[0, 1, 0, 2]]


def test_the_least_important_is_the_worst():
    choices = read_votes(table("item1,item2,item3,best,Least important/a,b,c,b,c"))
    assert choices.rank.tolist() == [[1, 0, 2]]


def test_places_from_0_are_not_skipped_into_places_from_1():
    with pytest.raises(InputError, match=r"row 0: 'best' is 0\. If it counts places from 0"):
        read_choices(table("item1,item2,item3,best/a,b,c,0/a,b,c,1/a,b,c,2"), skip_bad=True)
    assert read_choices(table("item0,item1,item2,best/a,b,c,0")).rank.tolist() == [[0, 1, 1]]


def test_scores_that_became_dates_are_refused_as_such():
    for score in ("02-Jan", "02:01:00", "2024-01-02"):
        with pytest.raises(InputError, match="turned scores into dates"):
            read_votes(table(f"home,away,result/a,b,{score}/b,c,2-0"))


def test_an_item_that_may_be_another_is_questioned():
    with pytest.warns(InputWarning, match="as two"):
        read_votes(table("winner,loser/007,8/7,9"))


def test_the_classes_of_sentiment_do_not_vanish():
    labels = pd.DataFrame({"id": list("abc"), "label": np.array([-1, 0, 1])})
    with pytest.raises(InputError, match=r"-1 may be a class or none.*unlabelled=-1.*unlabelled=\[\]"):
        read_labels(labels)
    assert read_labels(labels, unlabelled=-1).y.tolist() == [None, 0, 1]
    assert encode_labels(read_labels(labels, unlabelled=[]).y, 3)[1] == ["-1", "0", "1"]
    assert read_labels(labels.assign(label=[-2, -1, 2])).y.tolist() == [-2, -1, 2]


def test_na_is_a_domain_only_among_codes():
    labels = pd.DataFrame({"id": list("abc"), "label": "x"})
    assert read_labels(labels.assign(site=["EU", "NA", "APAC"])).domains.tolist() == ["EU", "NA", "APAC"]
    assert read_labels(labels.assign(site=["Hull", "NA", "York"])).domains.tolist() == ["Hull", None, "York"]
