"""Which column of a table of comparisons plays which role."""

import re
from collections.abc import Iterable, Mapping

from unbraid.data.errors import InputError
from unbraid.data.tables.table import Table, header_key

Column = str | int

_ITEM = r"(?:(?:item|image|img|file|photo|model|option|candidate|player|team|doc|stimulus|response|id)_?)?"
_SUFFIX = r"(?:_?(?:id|name|item|image|img|file|url|model))?"
_HEADERS = {
    "winner": _ITEM + "(?:winner|winning|chosen|preferred|selected|better)" + _SUFFIX,
    "loser": _ITEM + "(?:loser|losing|not_?(?:chosen|preferred|selected)|rejected|worse)" + _SUFFIX,
    "left": _ITEM + "(?:left|first|a|1)" + _SUFFIX,
    "right": _ITEM + "(?:right|second|b|2)" + _SUFFIX,
    "outcome": "outcome|result|label|choice|preference|vote|answer|response|decision|verdict|judge?ment",
    "annotator": "(?:annotator|worker|rater|judge|performer|labell?er|reviewer|voter|assessor|participant"
    "|user)(?:_?(?:id|name))?",
    "count": "counts?|freq(?:uency)?|times|wins|(?:n_?|num_|number_of_)?votes|vote_count|n",
    "tie": "(?:is_)?(?:tie|tied|draw)",
}


def role_of(header: str) -> str | None:
    """The role that a header plainly names, if any."""
    key = header_key(header)
    if key.isdecimal():
        return None
    return next((role for role, pattern in _HEADERS.items() if re.fullmatch(pattern, key)), None)


def first_row_is_header(table: Table, given: Mapping[str, Column], others: Iterable[Column]) -> bool:
    """Decide for a table read without a header. Only columns named by position leave room for doubt."""
    named = [*given.values(), *others]
    if not given or any(isinstance(name, str) and not name.strip().isdecimal() for name in named):
        return True
    first = {role: table.frame[table.column(name)].iloc[0] for role, name in given.items()}
    item_roles = [role for role in given if role in ("winner", "loser", "left", "right")]
    below = {cell for role in item_roles for cell in table.frame[table.column(given[role])].iloc[1:].unique()}
    items = [first[role] for role in item_roles]
    if not items or (items[0] not in below and all(len(cell) > 1 and role_of(cell) for cell in items)):
        return True
    if items == [str(given[role]) for role in item_roles] and list(table.frame.iloc[0]) == list(table.frame):
        pass  # 0,1,2 is the header that pandas writes for unnamed columns, and also a possible vote
    elif any(re.fullmatch(r"[-+\d.,]+", first.get(role, "")) for role in ("outcome", "count")):
        return False
    elif all(len(cell) > 1 and role_of(cell) for cell in items):
        return True
    elif len(table) == 1 or below.intersection(items) or _shapes(below).intersection(_shapes(items)):
        return False
    elif any(role_of(cell) for cell in table.frame.iloc[0] if len(cell) > 1):
        return True
    raise InputError(
        f"{table.where(0)}: {list(table.frame.iloc[0])[:6]} could be a header or a vote. "
        "Give header=True or header=False."
    )


def _shapes(cells: Iterable[str]) -> set[str]:
    """The patterns of ids that hold digits, such as `img0.png`."""
    return {re.sub(r"\d+", "0", cell) for cell in cells if re.search(r"\d", cell)}


def assign_roles(table: Table, given: Mapping[str, Column], ignored: set[str], wide: bool) -> dict[str, str]:
    """The label of the column for each role: as given, or else by its header."""
    roles = {role: table.column(name) for role, name in given.items()}
    if len(set(roles.values())) < len(roles):
        raise InputError(f"{table.name}: one column cannot have two roles, as in {dict(given)}.")
    free = [label for label in table.frame.columns if label not in ignored and label not in roles.values()]

    def find(*wanted: str) -> None:
        for role in wanted:
            found = [] if role in roles else [label for label in free if role_of(label) == role]
            if len(found) > 1:
                remedy = "ignore=" if role == "tie" else f"{role}="
                raise InputError(
                    f"{table.name}: any of {found} could be the {role}. Settle it with {remedy}."
                )
            if found:
                roles[role] = found[0]

    if not wide and not {"left", "right", "outcome"} & roles.keys():
        find("winner", "loser")
        sides = [label for label in free if role_of(label) in ("left", "right")]
        if len(sides) == 2 and "winner" in roles and "loser" not in given:
            roles.pop("loser", None)  # beside left and right, the winner may be a side and not an id
    if "winner" in roles and "loser" in roles and not wide:
        if {"left", "right", "outcome"} & roles.keys():
            raise InputError("Give either winner= and loser=, or left=, right= and outcome=; not both.")
    else:
        find("left", "right")
        if not wide and "outcome" not in roles:
            find("winner")
            if "winner" not in roles:
                find("outcome")
        _check_sides(table, roles, wide)
    if not wide:
        find("annotator", "count", "tie")
    if "count" in roles and "count" not in given:
        cells = list(table.frame[roles["count"]].iloc[:1000])
        if len(cells) > 2 and any(cells == [str(i + start) for i in range(len(cells))] for start in (0, 1)):
            label = roles["count"]
            if header_key(label) == "n":
                raise InputError(
                    f"{table.name}: {label!r} may only number the rows. Give it as count= or ignore=."
                )
    return roles


def _check_sides(table: Table, roles: dict[str, str], wide: bool) -> None:
    problem = None
    if "left" not in roles or "right" not in roles or "loser" in roles:
        problem = (
            "the two items. Give winner= and loser=, or left=, right= and outcome=, by header or position"
        )
        problem += "; for wins of the row over the column, layout='matrix'"
        if len(table) and sum(len(cell) > 1 and bool(role_of(cell)) for cell in table.frame.iloc[0]) > 1:
            problem = f"the two items. If the header is the next row, give skip_lines={table.lines[0] - 1}"
    elif wide:
        if roles.keys() - {"left", "right"}:
            raise InputError(
                "layout='wide' takes left= and right=; every other column is one annotator's votes."
            )
    elif "winner" in roles and "outcome" in roles:
        raise InputError("With left= and right=, give either winner= or outcome=; not both.")
    elif "winner" not in roles and "outcome" not in roles:
        problem = "the outcome. Give outcome=, or layout='wide' if each annotator has a column"
    if problem:
        raise InputError(
            f"{table.name} has the columns {table.listing()}; it is unclear which hold {problem}."
        )
