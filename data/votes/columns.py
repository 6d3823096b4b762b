"""Which column of a table of comparisons plays which role."""

import re
from collections.abc import Mapping

from unbraid.data.errors import Argument, InputError, Message, naming, warn
from unbraid.data.item_base import listed
from unbraid.data.tables.cells import header_key
from unbraid.data.tables.numbers import parse_numbers
from unbraid.data.tables.table import Column, Table
from unbraid.data.votes.choice_columns import holds_choices, numbered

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
_PERHAPS_COUNT = "size|len|0|total|games|matches|proportion|count_of_.+|anzahl.*|nombre|cantidad|aantal"
# The columns that any layout of one row to a vote may have.
_BESIDE = {"annotator", "count", "weight", "grade", "probability"}
# The columns that say who won, in each layout.
_OUTCOMES = ({"outcome"}, {"winner"}, {"left_count", "right_count"}, {"left_score", "right_score"})
COUNT_OR_IGNORE = naming("Give it as {count=} or {ignore=}.")
_READ_CHOICES = Argument("choices", text="unbraid.data.read_choices")
_CHOICES = Message("For rankings and for choices among several, use ", _READ_CHOICES, ".", separator="")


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


def find_role(table: Table, role: str, free: list[str]) -> dict[str, str]:
    """The role with the label of the one column among `free` that is headed so, or nothing."""
    found = [label for label in free if role_of(label) == role] or _further(role, free)
    if role == "count" and not found:
        found = _group_sizes(table, free)
    if role == "weight":
        found = [label for label in found if parse_numbers(table, label) is not None]
    if len(found) > 1:
        remedy = naming("Settle it with {ignore=}." if role == "tie" else f"Settle it with {{{role}=}}.")
        raise InputError(f"{table.name}: any of {found} could be the {role}.", remedy)
    if role == "count" and found and header_key(found[0]) == "n":
        cells = list(table.cells(found[0])[:1000])
        if len(cells) > 2 and any(cells == [str(i + start) for i in range(len(cells))] for start in (0, 1)):
            raise InputError(f"{table.name}: {found[0]!r} may only number the rows.", COUNT_OR_IGNORE)
    return {role: found[0]} if found else {}


def _group_sizes(table: Table, free: list[str]) -> list[str]:
    """The column in which pandas or polars counts the rows of each group. Similar ones get a warning."""
    for label in (label for label in free if re.fullmatch(_PERHAPS_COUNT, header_key(label))):
        if not any(cell[:1].isdecimal() for cell in set(table.cells(label))):
            continue
        if re.fullmatch("(?i:size)|len|0", label) and not table.frame.drop(columns=label).duplicated().any():
            warn(f"{table.name}: {label!r} was read as the number of votes in each row.", COUNT_OR_IGNORE)
            return [label]
        warn(f"{table.name}: {label!r} was not used, though it may count the votes.", COUNT_OR_IGNORE)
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
    roles = {role: table.column(name) for role, name in given.items()}
    if len(set(roles.values())) < len(roles):
        raise InputError(f"{table.name}: one column cannot have two roles, as in {dict(given)}.")
    free = [label for label in table.labels if label not in ignored and label not in roles.values()]
    plain = {label: role_of(label) for label in free}

    def find(*wanted: str) -> None:
        for role in wanted:
            if role not in roles:
                roles.update(find_role(table, role, [label for label in free if label not in roles.values()]))

    if not wide and not roles.keys() - {"winner", "loser", *_BESIDE}:
        find("winner", "loser")
        sides = [label for label in free if plain[label] in ("left", "right")]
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
