"""Which columns of a table of choices hold the items shown, and which hold the answer."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from unbraid.data.errors import InputError, naming
from unbraid.data.ids import natural_key
from unbraid.data.tables.cells import entries_of, header_key, several
from unbraid.data.tables.table import Column, Table

_THING = (
    "(?:item|image|img|file|photo|model|option|candidate|player|team|doc|stimulus|response|system|text"
    "|alternative|id)"
)
_NUMBER = r"(\d+|(?<=_)[a-z]|(?<=[a-z]{3})[a-e]$)"
ITEM_HEADER = rf"{_THING}_?{_NUMBER}(?:_?(?:id|name|url))?"
ANY_NUMBERED = rf".+?{_NUMBER}(?:_?(?:id|name|url))?"
_RANK_HEADER = rf"(?:{_THING}_?)?rank_?(?:{_THING}_?)?{_NUMBER}|{_THING}_?{_NUMBER}_?rank"
_HEADERS = {
    "best": rf"(?:is_)?(?:best|most(?:_[a-z]+)?|winner|chosen|choice|selected|preferred)(?:_?{_THING})?",
    "worst": rf"(?:is_)?(?:worst|least(?:_[a-z]+)?)(?:_?{_THING})?",
    "item": rf"{_THING}(?:_?(?:id|name))?",
    "rank": "rank|ranking|place",
    "answer": "(?:answer|set|task|trial|question|race|tuple)(?:_?id)?",
    "shown": ITEM_HEADER,
}


@dataclass(frozen=True)
class ChoiceColumns:
    """The labels of the columns in each role. A table is long if it has `answer` columns."""

    items: list[str]
    ranks: list[str]
    order: list[str]
    best: list[str]
    worst: list[str]
    answer: list[str]
    annotator: list[str]
    count: list[str]
    weight: list[str]

    @property
    def used(self) -> set[str]:
        """The labels that have a role."""
        return {label for labels in vars(self).values() for label in labels}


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
    return next((kind for kind, pattern in _HEADERS.items() if re.fullmatch(pattern, key)), None)


def holds_choices(labels: Collection[str]) -> bool:
    """Whether these are the plain headers of choices or rankings, in either layout."""
    kinds = set(map(kind_of, labels))
    shown = {"answer", "item"} <= kinds or len(numbered(labels)) > 1
    return shown and bool(kinds & {"best", "worst", "rank"} or numbered(labels, _RANK_HEADER))


def choice_columns(
    table: Table, given: dict[str, Column | Sequence[Column] | None], free: list[str]
) -> ChoiceColumns:
    """Give each role the columns that the user named, or else those among `free` whose headers say so."""
    roles = {role: [table.column(name) for name in several(names)] for role, names in given.items()}
    named = [label for labels in roles.values() for label in labels]
    shared = len(roles["best"]) if roles["best"] == roles["worst"] and len(roles["items"]) < 2 else 0
    if len(set(named)) < len(named) - shared:
        twice = next(label for label in named if named.count(label) > 1)
        raise InputError(f"{table.name}: the column {twice!r} is given twice. It can have only one role.")
    free = [label for label in free if label not in named]

    def headed(role: str, kind: str) -> list[str]:
        labels = [label for label in free if kind_of(label) == kind]
        if len(labels) > 1:
            remedy = naming(f"Settle it with {{{role}=}}.")
            raise InputError(f"{table.name}: any of {labels} could be the {role}.", remedy)
        return labels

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
    columns = ChoiceColumns(**roles)
    _check_order(table, columns.order, [*columns.items, *free, *table.nested])
    _check(table, columns)
    return columns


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


def _check(table: Table, columns: ChoiceColumns) -> None:
    unclear = f"{table.name} has the columns {table.listing()}; it is unclear which hold"
    if not (columns.items or columns.order or len(columns.ranks) > 1):
        raise InputError(
            unclear, "the items shown.", naming("List them with {items=}, {order=} or {ranks=}.")
        )
    ways = bool(columns.ranks) + bool(columns.order) + bool(columns.best or columns.worst)
    if ways != 1 or max(len(columns.best), len(columns.worst)) > 1:
        remedy = naming(
            "Give just one of these: {best=}, {worst=} or both; {ranks=}, with a rank for each item; "
            "or {order=}, for columns that hold the items from best to worst."
        )
        raise InputError(unclear, "the answer.", remedy)
    if columns.order and columns.items:
        raise InputError(naming("The columns of {order=} hold the items themselves. Leave out {items=}."))
    if len(columns.items) == 1 and not columns.answer:
        remedy = naming("Name the column whose value they share with {answer=}, or list more {items=}.")
        raise InputError(f"{table.name}: it is unclear which rows make up one answer.", remedy)
    if columns.answer and len(columns.items) != 1:
        raise InputError(naming("{answer=} is for a row for each item shown. Give one column as {items=}."))
    if columns.items and columns.ranks and len(columns.ranks) != len(columns.items):
        counts = f"{len(columns.items)} column(s) of items and {len(columns.ranks)} of ranks."
        raise InputError(f"{table.name} has {counts}", naming("Give as many {ranks=} as {items=}."))
