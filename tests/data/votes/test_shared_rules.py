"""Numbers, counts, weights and blanks mean the same in every layout, and `fit` reads what the readers do."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import unbraid
from unbraid.data import (
    InputError,
    InputWarning,
    read_choices,
    read_comparisons,
    read_items,
    read_labels,
    read_votes,
)
from unbraid.data.votes.covariates import read_columns, read_covariates
from unbraid.data.votes.reader import resolve_votes

FAULTS = Path(__file__).parents[2] / "fixtures" / "faults"
pytestmark = pytest.mark.filterwarnings("error::unbraid.data.InputWarning")
LENGTHS = ["length_a - length_b"]


@pytest.fixture
def write(tmp_path):
    """A file of a text with / for its line ends."""

    def write(text):
        (tmp_path / "votes.csv").write_text(text.replace("/", "\n"), encoding="utf-8")
        return tmp_path / "votes.csv"

    return write


def wins(votes):
    return " ".join(f"{v.winner}{'=' if v.tie else '>'}{v.loser}" for v in votes.to_frame().itertuples())


def firsts(choices):
    return choices.to_frame().query("rank == 1")["item"].value_counts().to_dict()


def test_the_weights_settle_the_decimal_mark_of_the_other_columns(rovae):
    votes = read_comparisons(FAULTS / "covariate_thousands_points.csv")
    assert votes.weight.tolist() == [1.5, 0.5, 1]
    assert read_covariates(votes.take([0, 1]), LENGTHS)[1].tolist() == [[270], [-640]]
    assert read_columns(votes, ["length_a"])["length_a"].tolist() == ["1250", "760", "2310"]
    ranker = rovae().fit(None, FAULTS / "covariate_thousands_points.csv", covariates=LENGTHS)
    assert read_covariates(ranker.votes_, LENGTHS)[1][0] == 270


def test_a_decimal_mark_leaves_floats_alone_and_survives_saving(rovae, tmp_path):
    sides = {"left": ["a", "b"] * 2, "right": ["b", "a"] * 2, "winner": ["left"] * 3 + ["right"]}
    frame = pd.DataFrame(sides).assign(lead=[1.125, 2.0] * 2, length=["1.250", "900"] * 2)
    votes = read_comparisons(frame, decimal=",")
    rovae().fit(None, votes).save(tmp_path)
    for source in (votes, unbraid.load(tmp_path).votes_):
        assert read_covariates(source, ["lead", "length"])[1][:2].tolist() == [[1.125, 1250], [2, 900]]


def test_a_given_decimal_mark_reaches_the_covariates():
    path = FAULTS / "covariate_thousands_commas.csv"
    with pytest.raises(InputError, match=r"line 2: '1,250' in column 'length_a' is ambiguous.*decimal='\.'"):
        read_covariates(read_comparisons(path), LENGTHS)
    assert read_covariates(read_comparisons(path, decimal="."), LENGTHS)[1][0] == 270


LAYOUTS = [
    ("left;right;outcome;{0}/a;b;left;{1}/b;c;right;2", {}),
    ("winner;loser;{0}/a;b;{1}/c;b;2", {}),
    ("left;right;ann;{0}/a;b;left;{1}/b;c;right;2", {"layout": "wide"}),
    ("item1;item2;item3;best;{0}/a;b;c;a;{1}/a;b;c;c;2", {}),
    ("set;item;rank;{0}/1;a;1;{1}/1;b;2;{1}/2;b;2;2/2;c;1;2", {}),
]


@pytest.mark.parametrize(("text", "options"), LAYOUTS)
def test_every_layout_reads_counts_and_weights_alike(write, text, options):
    def read(header, cell, **more):
        return read_votes(write(text.format(header, cell)), **options, **more)

    assert (len(read("count", "3")), len(read("count", "0")), len(read("count", "1 000"))) == (5, 2, 1002)
    assert len(read("count", "1.250", decimal=",")) == 1252
    assert len(read("people", "3", count="people")) == 5
    assert read("weight", "0,5").weight.tolist() == [0.5, 2]
    assert read("weight", "0").weight.tolist() == [2]
    assert read("weight", "1.250", decimal=",").take([0]).weight.tolist() == [1250]
    for header in ("count", "weight"):
        with pytest.raises(InputError, match=r"line 2: .*'1\.250' .*is ambiguous.*decimal="):
            read(header, "1.250")
    for weight in ("1e30", "1e-60", "-1"):
        with pytest.raises(InputError, match=f"line 2: the weight '{weight}' in 'weight' cannot be used"):
            read("weight", weight)
    with pytest.raises(InputError, match=r"line 2.*limit"):
        read("count", "1e12")


def test_a_point_beside_semicolons_may_set_off_thousands(write):
    with pytest.raises(InputError, match=r"'1\.250' in column 'weight' is ambiguous"):
        read_comparisons(FAULTS / "weight_thousands_points.csv")
    with pytest.raises(InputError, match="ambiguous"):
        read_comparisons(write("round;winner;loser;weight/1.;a;b;1.250"))
    for text in ("winner,loser,weight/a,b,1.250/b,c,900", "winner;loser;weight;x/a;b;1.250;0.5/b;c;900;1"):
        assert read_comparisons(write(text)).weight.tolist() == [1.25, 900]


def test_a_workbook_leaves_doubt_only_where_it_holds_a_number_as_text(tmp_path):
    table = pd.DataFrame({"winner": ["a", "b"], "loser": "c"})
    table.assign(weight=[1.234, 900]).to_excel(tmp_path / "numbers.xlsx", index=False)
    table.assign(weight=["1.234", 900]).to_excel(tmp_path / "text.xlsx", index=False)
    assert read_comparisons(tmp_path / "numbers.xlsx").weight.tolist() == [1.234, 900]
    with pytest.raises(InputError, match="ambiguous"):
        read_comparisons(tmp_path / "text.xlsx")
    assert read_comparisons(tmp_path / "text.xlsx", decimal=",").weight.tolist() == [1234, 900]


def test_choices_count_as_often_as_their_row_says(rovae):
    assert firsts(read_choices(FAULTS / "choices_count.csv")) == {"a": 90, "b": 5, "c": 5}
    assert firsts(read_choices(FAULTS / "ranks_with_freq.csv")) == {"oak": 40, "elm": 2}
    for name, count, best in (("choices_count.csv", 100, "a"), ("ranks_with_freq.csv", 42, "oak")):
        ranker = rovae().fit(None, FAULTS / name)
        assert (len(ranker.votes_), ranker.scores()["score"].idxmax()) == (count, best)


def test_a_column_about_the_items_of_a_long_table_is_no_weight(write):
    races = write("race,item,place,weight/1,a,1,55/1,b,2,57")
    assert read_choices(races).weight is None
    with pytest.raises(InputError, match="'weight' differs within an answer"):
        read_choices(races, weight="weight")
    with pytest.raises(InputError, match="'n' may only count the items"):
        read_choices(write("race,item,place,n/1,a,1,2/1,b,2,2"))


def test_fit_and_its_scores_read_a_file_of_choices(rovae, write):
    path = write("item1,item2,item3,best" + "/a,b,c,a" * 8 + "/a,b,c,b" * 2)
    ranker = rovae().fit(None, path)
    assert ranker.scores()["score"].idxmax() == "a"
    for source in (path, pd.read_csv(path)):
        assert ranker.score(None, source) == ranker.score(None, read_choices(path))
        assert np.allclose(
            ranker.log_likelihood(None, source), ranker.log_likelihood(None, read_choices(path))
        )
    assert len(rovae().fit(None, FAULTS / "loyal_buyers.csv").scores()) == 4
    assert unbraid.cross_validate_votes({"plain": rovae()}, None, path, folds=2)["votes"].tolist() == [10]


def test_the_rank_zero_is_asked_about(write):
    path, trees = FAULTS / "zero_is_unranked.csv", ["elm", "fir", "oak", "yew"]
    with pytest.raises(InputError, match=r"line 2 has the rank 0\. Does 0 mean 'not ranked'.*unranked=0"):
        read_choices(path, ranks=trees)
    with pytest.warns(InputWarning, match="taken as not shown"):
        assert firsts(read_choices(path, ranks=trees, unranked=0)) == {"elm": 32, "fir": 16}
    with pytest.warns(InputWarning, match="taken as its best.*unranked=0"):
        assert firsts(read_choices(write("a,b,c/1,2,0"), ranks=[0, 1, 2])) == {"c": 1}
    assert firsts(read_choices(write("a,b,c/0,1,0"), ranks=[0, 1, 2], unranked=[])) == {"a": 1, "c": 1}


def test_lists_of_outcomes_and_annotators_go_entry_by_entry(write):
    path = FAULTS / "parallel_lists.jsonl"
    columns = {"left": "answer_a", "right": "answer_b", "outcome": "better.responses"}
    columns["annotator"] = "better.responses.users"
    frame = pd.read_json(path, lines=True)
    for source in (path, frame, write(frame.to_csv())):
        votes = read_comparisons(source, **columns)
        assert wins(votes) == "elm>fir elm>fir oak>fir fir>oak oak>fir elm>oak"
        assert " ".join(votes.to_frame()["annotator"]) == "ann bob bob cat ann cat"
    assert read_comparisons(write("left,right,vote,rater/a,b,left|right,ann")).annotators == ["ann"]
    assert read_comparisons(write('left,right,vote,rater/a,b,left,"Ash, B"')).annotators == ["Ash, B"]
    with pytest.raises(InputError, match="line 2: 'rater' names 3 for 2 vote"):
        read_comparisons(write("left,right,vote,rater/a,b,left|right,u|v|w"))


def test_a_score_in_one_cell_follows_the_order_of_the_columns(write):
    path = FAULTS / "score_in_one_cell.csv"
    assert wins(read_comparisons(path, outcome="FT")) == "Elm>Fir Oak=Yew Oak>Fir Elm>Yew"
    turned = read_comparisons(path, left="Team 2", right="Team 1", outcome="FT")
    assert wins(turned) == "Elm>Fir Yew=Oak Oak>Fir Elm>Yew"
    assert wins(read_comparisons(write("left,right,winner/1-2,3-1,1-2/1-2,3-1,3-1"))) == "1-2>3-1 3-1>1-2"
    with pytest.raises(InputError, match="line 4: '02-Jan' is not a score"):
        read_comparisons(write("home,away,result/a,b,10:9/a,c,0 – 3/b,c,02-Jan"))
    games = pd.DataFrame({"left": "a", "right": "b", "result": ["1-0", "½-½", "0-1", "1/2-1/2", "1-0"]})
    assert wins(read_comparisons(games)) == "a>b a=b b>a a=b a>b"


def test_a_pick_may_be_the_letter_of_its_column():
    choices = read_choices(FAULTS / "letter_picks.csv", items=[0, 1, 2])
    assert choices.to_frame().query("answer == 0").sort_values("rank")["item"].tolist() == [
        "oak",
        "fir",
        "elm",
    ]


def test_positions_do_not_cost_the_first_answer(write):
    assert len(read_choices(write("a,b,c/b,c,a"), order=[0, 1, 2])) == 2
    assert len(read_choices(write("first,second,third/b,c,a"), order=[0, 1, 2])) == 1
    assert len(read_choices(write("gold,silver,bronze" + "/b,c,a" * 12), order=[0, 1, 2])) == 12
    assert len(read_choices(write("item1,item2,item3/item7,item8,item9"), order=[0, 1, 2])) == 1
    with pytest.raises(InputError, match="could be a header or data"):
        read_choices(write("ash,elm,fir/oak,yew,box"), order=[0, 1, 2])


def test_ids_that_a_program_took_for_numbers_are_named(write):
    with pytest.warns(InputWarning, match=r"'2' and '2\.0'"):
        read_comparisons(write("winner,loser/1,2.0/2,3.0"))


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_votes, "winner,loser/1.23457E+11,7"),
        (read_votes, "worker;winner;loser/1,23E+11;a;b"),
        (read_votes, "item1,item2,item3,best/a,b,1.152921504606847e+18,a"),
        (read_items, "id,x/1.23457E+11,0.5/7,0.2"),
        (read_labels, "id,label,site/a,x,1.23457E+11/b,y,7"),
    ],
)
def test_rounded_ids_are_refused(write, read, text):
    with pytest.raises(InputError, match="long id that lost digits"):
        read(write(text))


WITH_A_GAP = [
    ("winner,loser/{a},{b}/{b},{gap}", {}),
    ("left,right,result/{a},{b},left/{gap},{b},right", {}),
    ("left,right,ann/{a},{b},left/{gap},{b},right", {"layout": "wide"}),
    (",{a},{b},{gap}/{a},,1,/{b},,,1/{gap},,,", {"layout": "matrix"}),
    ("item1,item2,rank1,rank2/{a},{b},1,2/{b},{gap},1,2", {}),
    ("set,item,rank/1,{a},1/1,{b},2/2,{b},1/2,{gap},2", {}),
]


@pytest.mark.parametrize("gap", ["null", "#REF!", "?", "Tie"])
@pytest.mark.parametrize(("text", "options"), WITH_A_GAP)
def test_a_word_for_nothing_is_no_item_unless_it_is_known(write, text, options, gap):
    path = write(text.format(a="CA", b="NY", gap=gap))
    with pytest.raises(InputError, match=r"may be an item.*skip_bad=True.*known_ids="):
        read_votes(path, **options)
    with pytest.warns(InputWarning, match="Skipped 1"):
        assert sorted(read_votes(path, skip_bad=True, **options).ids) == ["CA", "NY"]
    assert set(read_votes(path, known_ids=gap, **options).ids) == {"CA", "NY", gap}


@pytest.mark.parametrize(("text", "options"), WITH_A_GAP)
def test_na_is_an_item_and_a_warning_says_so(write, text, options):
    with pytest.warns(InputWarning, match="Read 'NA' as an item.*known_ids='NA'"):
        votes = read_votes(write(text.format(a="ZA", b="UK", gap="NA")), **options)
    assert set(votes.ids) == {"NA", "UK", "ZA"}


def test_the_items_say_whether_na_is_one(write):
    path = write("winner,loser/a,b/b,NA")
    assert resolve_votes(path, ["NA", "b", "a"]).pairs.tolist() == [[2, 1], [1, 0]]
    with pytest.warns(InputWarning), pytest.raises(InputError, match="line 3: no item has the id 'NA'"):
        resolve_votes(path, ["a", "b"])


@pytest.mark.parametrize("container", ["frame", "objects", "jsonl", "xlsx", "parquet"])
def test_a_decimal_comma_leaves_typed_numbers_alone(container, tmp_path):
    source = pd.DataFrame({"winner": "a", "loser": "b", "weight": [1.125, 2.5], "lead": [1.125, 2.375]})
    source["length"] = ["1.250", "900"]
    source.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    source.to_excel(tmp_path / "t.xlsx", index=False)
    source.to_parquet(tmp_path / "t.parquet")
    source = {"frame": source, "objects": source.astype(object)}.get(container, tmp_path / f"t.{container}")
    votes = read_comparisons(source, decimal=",")
    assert votes.weight.tolist() == [1.125, 2.5]
    assert read_covariates(votes, ["lead", "length"])[1].tolist() == [[1.125, 1250], [2.375, 900]]


def test_a_float_does_not_overrule_the_mark_of_the_texts_beside_it():
    table = pd.DataFrame({"winner": "a", "loser": "b", "weight": ["1.250", 1.125]})
    with pytest.raises(InputError, match=r"row 1: .* another decimal mark"):
        read_comparisons(table, decimal=",")


def test_null_is_no_answer_unless_it_is_a_code_or_an_item(write):
    keys = {"left_wins": "f", "right_wins": "j", "select": {"task": "choice"}}
    with pytest.warns(InputWarning, match="Left out 1 row"):
        assert wins(read_comparisons(FAULTS / "keyboard_trials.csv", **keys)) == "elm>fir oak>fir elm>oak"
    with pytest.warns(InputWarning, match="Left out 1 row"):
        assert firsts(read_choices(write("item1,item2,item3,best/a,b,c,null/a,b,c,b"))) == {"b": 1}
    assert wins(read_comparisons(write("left,right,vote/a,b,null/a,b,left"), tie="null")) == "a=b a>b"
    assert wins(read_votes(write("left,right,vote/null,b,null/a,b,b"), known_ids="null")) == "null>b b>a"


def reshaped():
    """What the manual's lines of pandas make of three layouts that are not read."""
    page = (FAULTS.parents[2] / "docs/inputs.md").read_text(encoding="utf-8")
    rows = map(json.loads, (FAULTS / "ranking_lists.jsonl").read_text().splitlines())
    names = {"pd": pd, "json": json, "trials": pd.read_csv(FAULTS / "json_in_cells.csv")}
    names["slots"] = pd.read_csv(FAULTS / "annotator_slots.csv")
    names["records"] = [row | {"order": row["responses"]["order"][0]["value"]} for row in rows]
    names["survey"] = pd.DataFrame({"elm": ["2nd"], "fir": ["3rd"], "oak": ["1st"]})
    exec(page.partition("## Other layouts")[2].split("```")[1].removeprefix("python"), names)
    return names


def test_slots_for_annotators_are_not_taken_for_people():
    table = pd.read_csv(FAULTS / "annotator_slots.csv")
    sides = {"left": "Response A", "right": "Response B"}
    sides |= {"left_wins": "Response A is better", "right_wins": "Response B is better"}
    others = [name for name in table if "Response" not in name]
    with pytest.raises(InputError, match="the people are in the columns 'Annotator1_ID', 'Annotator2_ID'"):
        read_comparisons(FAULTS / "annotator_slots.csv", layout="wide", ignore=others, **sides)
    assert read_comparisons(reshaped()["answers"], **sides).annotators == ["p_ann", "p_bob", "p_cat"]


def test_ordinals_become_ranks():
    assert read_choices(reshaped()["ranks"], ranks=["elm", "fir", "oak"]).rank.tolist() == [[1, 2, 0]]


def test_an_order_of_fields_is_not_taken_for_items():
    path, order = FAULTS / "ranking_lists.jsonl", "responses.order.value"
    replies = [f"fields.reply_{n}" for n in (1, 2, 3)]
    for options in ({"items": replies, "order": order}, {"order": [f"{order}.{n}" for n in range(3)]}):
        with pytest.raises(InputError, match=r"names fields, such as 'reply_3.*and not items"):
            read_choices(path, **options)
    places = reshaped()["places"]
    assert firsts(read_choices(places, order=list(places))) == {"oak": 2, "ash": 1}


def test_json_in_a_cell_is_named_with_a_remedy_that_works():
    options = {"left": "choices.0", "right": "choices.1", "left_wins": 0, "right_wins": 1}
    with pytest.raises(InputError, match=r"'choices' hold JSON as text.*json\.loads"):
        read_comparisons(FAULTS / "json_in_cells.csv", **options)
    assert wins(read_comparisons(reshaped()["trials"], **options)) == "elm>fir oak>fir elm>oak"


def test_a_saved_index_is_no_annotator(write):
    table = pd.read_csv(io.StringIO("left,right,ann\na,b,left\nb,c,right"))[::-1]
    for source in (table, write(table.to_csv())):
        assert read_comparisons(source, layout="wide").annotators == ["ann"]


def test_the_totals_of_a_matrix_are_no_item():
    table = pd.crosstab(pd.Series(list("abc")), pd.Series(list("bca")), margins=True)
    with pytest.raises(InputError, match="'All' holds totals"):
        read_comparisons(table, layout="matrix")


@pytest.mark.parametrize("indent", [None, 1])
def test_one_json_object_is_not_one_vote(write, indent):
    table = pd.DataFrame({"winner": ["a", "b"], "loser": ["b", "c"]})
    with pytest.raises(InputError, match=r"one JSON object.*read_json"):
        read_comparisons(write(table.to_json(indent=indent)))
    wrapped = write(json.dumps({"data": table.to_dict("records")}, indent=indent))
    assert wins(read_comparisons(wrapped, winner="data.winner", loser="data.loser")) == "a>b b>c"


def test_the_weights_of_choices_reach_the_fit(rovae, write):
    path = write("item1,item2,item3,best,weight/a,b,c,a,40.5/a,b,c,b,1/a,b,c,b,1/a,b,c,c,1")
    assert rovae().fit(None, path).scores()["score"].idxmax() == "a"
    assert rovae().fit(None, read_choices(path, ignore="weight")).scores()["score"].idxmax() == "b"
