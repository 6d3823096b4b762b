"""Which column of a table of pairs or choices plays which role."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from unbraid.data.errors import Argument, InputError, Message, listed, naming, warn
from unbraid.data.ids import natural_key
from unbraid.data.tables.cells import entries_of, header_key, several
from unbraid.data.tables.numbers import parse_counts, parse_numbers
from unbraid.data.tables.table import UNNAMED, Column, Table

_ITEM = r"(?:(?:item|image|img|file|photo|model|option|candidate|player|team|doc|stimulus|response|id)_?)?"
_SUFFIX = r"(?:_?(?:id|name|item|image|img|file|url|model))?"
_PERSON = "(?:annotator|worker|rater|judge|performer|labell?er|reviewer|voter|assessor|participant|user)"
_HEADERS = {
    "winner": _ITEM + "(?:winner|winning|chosen|preferred|selected|better)" + _SUFFIX,
    "loser": _ITEM + "(?:loser|losing|not_?(?:chosen|preferred|selected)|rejected|worse)" + _SUFFIX,
    "left": _ITEM + "(?:left|first|a|1)" + _SUFFIX,
    "right": _ITEM + "(?:right|second|b|2)" + _SUFFIX,
    "outcome": "outcome|result|label|choice|preference|vote|answer|response|decision|verdict|judge?ment",
    "annotator": _PERSON + "(?:_?(?:id|name))?",
    "count": r"counts?|freq(?:uency)?|times|wins|(?:n_?|num_|number_of_)?votes|vote_count|n|cnt|count\(.*",
    "weight": "(?:(?:vote|sample|row|case)_?)?weights?",
    "tie": "(?:is_|winner_)?(?:tie|tied|draw)",
}
# Tried only where the headers above find nothing.
_SIDED = {"left": "(?:left|first|home|white|a|1)", "right": "(?:right|second|away|black|b|2)"}
_WINS = "(?:n_|num_)?(?:wins?|won|winner|votes|counts?)"
_FURTHER = {
    side: rf"{word}(?:_?(?:team|player))?|(?:team|generator|system|text)_?{word}"
    for side, word in _SIDED.items()
}
_FURTHER |= {
    f"{side}_count": rf"{_WINS}_?{_ITEM}{word}|{_ITEM}{word}_?{_WINS}" for side, word in _SIDED.items()
}
_FURTHER["tie_count"] = rf"(?:n_|num_|is_|{_WINS}_)?(?:ties?|tied|draws?)(?:_{_WINS})?"
_FURTHER["probability"] = rf"(?:p|prob|probability)_?(?:that_)?{_ITEM}(?:left|first|a)(?:_?(?:wins?|better))?"
_FURTHER["annotator"] = "respondent(?:_?id)?|prolific_p?id"
_COUNTED = "(?:chosen|picked|selected|picks?|respondents?|responses?|voters?|people|choices?)"
_PERHAPS_COUNT = (
    "size|len|total|tally|games|matches|picks|responses|respondents|voters|people|count_of_.+"
    f"|(?:n|num|number_of|times)_?(?:times_)?{_COUNTED}|{_COUNTED}_counts?|anzahl.*|nombre|cantidad|aantal"
)
# The columns that any layout of one row to a vote may have.
_BESIDE = {"annotator", "count", "weight", "grade", "probability"}
# The columns that say who won, in each layout.
_OUTCOMES = ({"outcome"}, {"winner"}, {"left_count", "right_count"}, {"left_score", "right_score"})
COUNT_OR_IGNORE = naming("Give it as {count=} or {ignore=}.")
_READ_CHOICES = Argument("choices", text="unbraid.data.read_choices")
_CHOICES = Message("For rankings and for choices among several, use ", _READ_CHOICES, ".", separator="")
_THING = (
    "(?:item|image|img|file|photo|model|option|candidate|player|team|doc|stimulus|response|system|text"
    "|alternative|id)"
)
_NUMBER = r"(\d+|(?<=_)[a-z]|(?<=[a-z]{3})[a-e]$)"
ITEM_HEADER = rf"{_THING}_?{_NUMBER}(?:_?(?:id|name|url))?"
ANY_NUMBERED = rf".+?{_NUMBER}(?:_?(?:id|name|url))?"
_RANK_HEADER = rf"(?:{_THING}_?)?rank_?(?:{_THING}_?)?{_NUMBER}|{_THING}_?{_NUMBER}_?rank"
_KINDS = {
    "best": rf"(?:is_)?(?:best|most(?:_[a-z]+)?|winner|chosen|choice|selected|preferred)(?:_?{_THING})?",
    "worst": rf"(?:is_)?(?:worst|least(?:_[a-z]+)?)(?:_?{_THING})?",
    "item": rf"{_THING}(?:_?(?:id|name))?",
    "rank": "rank|ranking|place",
    "answer": "(?:answer|set|task|trial|question|race|tuple)(?:_?id)?",
    "shown": ITEM_HEADER,
}


Roles = dict[str, list[str]]
"""The labels of the columns in each role. A table is long if it has `answer` columns."""


class NotPairs(InputError):
    """A table of choices among several items, or of rankings."""


def role_of(header: str) -> str | None:
    """The role that a header plainly names, if any."""
    key = header_key(header)
    if key.isdecimal():
        return None
    return next((role for role, pattern in _HEADERS.items() if re.fullmatch(pattern, key)), None)


def names_sides(headers: list[str]) -> bool:
    """Whether these headers name the two items of a vote."""
    roles = {*map(role_of, headers), *(side for side in _SIDED if _further(side, headers))}
    return {"winner", "loser"} <= roles or {"left", "right"} <= roles


def like_outcome(header: str) -> bool:
    """Whether a column is headed as if it said who won."""
    words = "wins?|won|winner|loss(?:es)?|lost|outcome|result|choice|preference|both_?(?:bad|good)"
    counts = any(_further(f"{side}_count", [header]) for side in ("left", "right", "tie"))
    return counts or bool(re.fullmatch(words, header_key(header)))


def find_role(table: Table, role: str, free: list[str]) -> list[str]:
    """The one column among `free` that is headed as this role, or none."""
    found = [label for label in free if role_of(label) == role] or _further(role, free)
    if role == "weight":
        found = [label for label in found if parse_numbers(table, label) is not None]
    if role == "count" and found and header_key(found[0]) == "n":
        cells = list(table.cells(found[0])[:1000])
        if len(cells) > 2 and any(cells == [str(i + start) for i in range(len(cells))] for start in (0, 1)):
            raise InputError(f"{table.name}: {found[0]!r} may only number the rows.", COUNT_OR_IGNORE)
    return table.at_most_one(found, role, "ignore" if role == "tie" else role)


def group_sizes(table: Table, unused: list[str]) -> list[str]:
    """The column in which a groupby counts the rows of each group, or none. Look-alikes are refused."""
    index = [label for label in unused if label.startswith(UNNAMED)]
    unused = [label for label in unused if label not in index]
    for label in unused:
        key = "size" if label == "0" == table.positions[-1] else header_key(label)  # as reset_index heads it
        if key == "proportion":
            remedy = naming("Give the counts instead, or name it as {weight=} or {ignore=}.")
            raise InputError(f"{table.name}: {label!r} may hold each row's share of the votes.", remedy)
        if not re.fullmatch(_PERHAPS_COUNT, key):
            continue
        if np.isnan(parse_counts(table.cells(label), ".")).sum() > len(table) / 2:
            continue
        groups = table.frame.drop(columns=[label, *index])
        if key not in ("size", "len") or len(unused) > 1 or groups.duplicated().any():
            raise InputError(f"{table.name}: {label!r} may count the votes of each row.", COUNT_OR_IGNORE)
        warn(f"{table.name}: {label!r} was read as the number of votes in each row.", COUNT_OR_IGNORE)
        return [label]
    return []


def check_no_slots(table: Table) -> None:
    """Refuse a column for each annotator where other columns say that its votes are those of several."""
    slot = rf"{_PERSON}_?(?:\d+_?(?:id|name)|(?:id|name)_?\d+)"
    people = [label for label in table.labels if re.fullmatch(slot, header_key(label))]
    if any(len(set(table.cells(label)) - {""}) > 1 for label in people):
        raise InputError(
            f"{table.name}: the people are in the columns {listed(people)}, so a column of answers is not "
            "one annotator. Give each answer a row of its own, as the manual shows under 'Other layouts'."
        )


def assign_roles(table: Table, given: Mapping[str, Column], ignored: set[str], wide: bool) -> dict[str, str]:
    """The label of the column for each role: as given, or else by its header."""
    roles = table.columns(given)

    def unused() -> list[str]:
        return [label for label in table.labels if label not in ignored and label not in roles.values()]

    def find(*wanted: str) -> None:
        for role in wanted:
            if role not in roles:
                roles.update((role, label) for label in find_role(table, role, unused()))

    free = unused()
    if not wide and not roles.keys() - {"winner", "loser", *_BESIDE}:
        find("winner", "loser")
        sides = [label for label in free if role_of(label) in ("left", "right")]
        if len(sides) == 2 and "winner" in roles and "loser" not in given:
            roles.pop("loser", None)  # beside left and right, the winner may be a side and not an id
        if len(sides) == 2 and roles.keys() & {"grade", "probability"} and "winner" not in given:
            roles.pop("winner", None)
    if wide or not {"winner", "loser"} <= roles.keys():
        find("left", "right")
        if not wide:
            _check_only_two(table, roles, free, named="left" in given and "right" in given)
        saying = {"grade", "probability"}.union(*_OUTCOMES)
        for role in () if wide else ("winner", "outcome"):
            if not roles.keys() & saying:
                find(role)
        if not roles.keys() & saying:
            roles |= _win_columns(table, free, wide)
        if not wide and not roles.keys() & saying:
            find("probability")
        _check_sides(table, roles, wide and "left_count" not in roles)
    elif roles.keys() - {"winner", "loser", *_BESIDE}:
        raise InputError(naming("Give either {winner=} and {loser=}, or {left=} and {right=}; not both."))
    if "left_count" in roles:
        find("annotator", "tie_count", "weight")
    elif wide:
        find("count", "weight")
    else:
        find("annotator", "count", "tie", "weight")
    if not roles.keys() & {"count", "left_count", "left_score"}:
        roles.update(("count", label) for label in group_sizes(table, unused()))
    return roles


def _check_only_two(table: Table, roles: dict[str, str], free: list[str], named: bool) -> None:
    """A third column of items, such as `item3`, means that the rows are not pairs."""
    sides = [roles[side] for side in ("left", "right") if side in roles]
    series = list(numbered(dict.fromkeys([*sides, *free])).values())
    further = [label for label in series if label not in roles.values() and table.cells(label).any()]
    if len(series) > 2 and further and set(sides) <= set(series):
        problem = f"{table.name} shows more than two items in a row: {listed(series)}."
        remedy = naming("For pairs, leave the others out with {ignore=}.", ignore=further[2 - len(series) :])
        if not named:
            raise NotPairs(problem, _CHOICES, remedy)
        warn(problem, _CHOICES, remedy)


def _further(role: str, labels: list[str]) -> list[str]:
    named = (label for label in labels if role in _FURTHER and not label.isdecimal())
    return [label for label in named if re.fullmatch(_FURTHER[role], header_key(label))]


def _win_columns(table: Table, free: list[str], wide: bool) -> dict[str, str]:
    """A pair such as `win1` and `win2`. Where these could be annotators, no row may have both filled."""
    found = {
        role: labels[0] for role in ("left_count", "right_count") if len(labels := _further(role, free)) == 1
    }
    cells = table.frame[list(found.values())]
    both = (~cells.isin(["", "0", "0.0", "False", "FALSE", "false"])).all(axis=1).any()
    tally = not wide and not any("winner" in label.lower() for label in cells)
    return found if len(found) == 2 and (tally or not both) else {}


def _check_sides(table: Table, roles: dict[str, str], wide: bool) -> None:
    unclear = f"{table.name} has the columns {table.listing()}; it is unclear which hold"
    fault = NotPairs if holds_choices(table.labels) else InputError
    if "left" not in roles or "right" not in roles or "loser" in roles:
        remedy = naming(
            "Give {winner=} and {loser=}, or {left=}, {right=} and {outcome=}, by header or position; "
            "for wins of the row over the column, {layout='matrix'}."
        )
        if len(table) and sum(len(cell) > 1 and bool(role_of(cell)) for cell in table.grid[0]) > 1:
            remedy = naming(
                "If the header is the next row, give {skip_lines=}.", skip_lines=int(table.lines[0]) - 1
            )
        raise fault(unclear, "the two items.", remedy, _CHOICES)
    said = roles.keys() & {"tie_count"}.union(*_OUTCOMES)
    if wide and roles.keys() - {"left", "right", "count", "weight"}:
        raise InputError(naming("{layout='wide'} takes {left=} and {right=}; the rest are annotators."))
    if "probability" in roles or ("grade" in roles and not said):
        said |= roles.keys() & {"grade", "probability"}
    ways = (*_OUTCOMES, {"left_count", "right_count", "tie_count"}, {"grade"}, {"probability"})
    if not wide and said not in ways:
        remedy = naming(
            "Give just one of these: {outcome=}; {winner=}; {left_count=} and {right_count=} for each "
            "side's wins; {left_score=} and {right_score=}; {grade=}; {probability=}; "
            "or {layout='wide'} for a column per annotator."
        )
        raise fault(unclear, "the outcome.", remedy, _CHOICES)


def numbered(labels: Iterable[str], pattern: str = ITEM_HEADER) -> dict[str, str]:
    """The longest series of headers such as `item1`, `item2`, `item3`, by their number or letter."""
    series: dict[tuple[str, str], dict[str, str]] = {}
    for label in labels:
        key = header_key(label)
        if found := re.fullmatch(pattern, key):
            start, end = found.span(found.lastindex or 0)
            series.setdefault((key[:start], key[end:]), {})[key[start:end]] = label
    longest = max(series.values(), key=len, default={})
    return {number: longest[number] for number in sorted(longest, key=natural_key)}


def kind_of(header: str) -> str | None:
    """What a header of a table of choices plainly names, if anything."""
    key = header_key(header)
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, key)), None)


def holds_choices(labels: Collection[str]) -> bool:
    """Whether these are the plain headers of choices or rankings, in either layout."""
    kinds = set(map(kind_of, labels))
    shown = {"answer", "item"} <= kinds or len(numbered(labels)) > 1
    return shown and bool(kinds & {"best", "worst", "rank"} or numbered(labels, _RANK_HEADER))


def choice_columns(
    table: Table, given: dict[str, Column | Sequence[Column] | None], free: list[str]
) -> Roles:
    """Give each role the columns that the user named, or else those among `free` whose headers say so."""
    roles = {role: [table.column(name) for name in several(names)] for role, names in given.items()}
    named = [label for labels in roles.values() for label in labels]
    shared = len(roles["best"]) if roles["best"] == roles["worst"] and len(roles["items"]) < 2 else 0
    if len(set(named)) < len(named) - shared:
        twice = next(label for label in named if named.count(label) > 1)
        raise InputError(f"{table.name}: the column {twice!r} is given twice. It can have only one role.")
    free = [label for label in free if label not in named]

    def headed(role: str, kind: str) -> list[str]:
        return table.at_most_one([label for label in free if kind_of(label) == kind], role)

    series = numbered(free)
    if not (roles["items"] or roles["order"]):
        if len(series) > 1:
            roles["items"] = list(series.values())
        elif len(roles["ranks"]) < 2:
            roles["items"] = headed("items", "item")
    is_long = len(roles["items"]) == 1
    if is_long:
        roles["answer"] = roles["answer"] or headed("answer", "answer")
    if not any(roles[role] for role in ("ranks", "order", "best", "worst")):
        if is_long:
            roles["ranks"] = headed("ranks", "rank")
        else:
            ranks = numbered(free, _RANK_HEADER)
            roles["ranks"] = [ranks[n] for n in numbered(roles["items"]) if n in ranks]
        if not roles["ranks"]:
            roles["best"] = headed("best", "best")
            roles["worst"] = headed("worst", "worst")
    _check_order(table, roles["order"], [*roles["items"], *free, *table.nested])
    _check_choices(table, roles)
    return roles


def _check_order(table: Table, order: list[str], fields: list[str]) -> None:
    """Refuse an order that stands in one cell, or that lists the names of other fields."""
    if not order:
        return
    first = next(filter(None, table.cells(order[0])), "")
    if set(entries_of(first)) <= {field.rpartition(".")[2] for field in fields}:
        problem = f"{table.name}: {order[0]!r} names fields, such as {first!r}, and not items."
        raise InputError(problem, "Look the items up, as the manual shows under 'Other layouts'.")
    if len(order) == 1:
        remedy = f"Split it with pandas, as table[{order[0]!r}].str.split(';', expand=True)."
        lists = f"In a column of lists, the places are '{order[0]}.0', '{order[0]}.1' and so on."
        raise InputError(f"{table.name}: an order needs a column for each place.", remedy, lists)


def _check_choices(table: Table, roles: Roles) -> None:
    items, ranks, order, answer = (roles[role] for role in ("items", "ranks", "order", "answer"))
    unclear = f"{table.name} has the columns {table.listing()}; it is unclear which hold"
    if not (items or order or len(ranks) > 1):
        raise InputError(unclear, "the items shown.", naming("Give {items=}, {order=} or {ranks=}."))
    ways = bool(ranks) + bool(order) + bool(roles["best"] or roles["worst"])
    if ways != 1 or max(len(roles["best"]), len(roles["worst"])) > 1:
        remedy = naming(
            "Give just one of these: {best=}, {worst=} or both; {ranks=}, with a rank for each item; "
            "or {order=}, for columns that hold the items from best to worst."
        )
        raise InputError(unclear, "the answer.", remedy)
    if order and items:
        raise InputError(naming("The columns of {order=} hold the items themselves. Leave out {items=}."))
    if len(items) == 1 and not answer:
        remedy = naming("Name the column whose value they share with {answer=}, or list more {items=}.")
        raise InputError(f"{table.name}: it is unclear which rows make up one answer.", remedy)
    if answer and len(items) != 1:
        raise InputError(naming("{answer=} is for a row for each item shown. Give one column as {items=}."))
    if items and ranks and len(ranks) != len(items):
        counts = f"{len(items)} column(s) of items and {len(ranks)} of ranks."
        raise InputError(f"{table.name} has {counts}", naming("Give as many {ranks=} as {items=}."))
