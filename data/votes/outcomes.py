"""What a cell says about who won. The direction always comes from words, ids or the user."""

import re
import unicodedata

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming
from unbraid.data.tables.cells import NO_ANSWER, cell_text, each_distinct, entries_of, header_key, several
from unbraid.data.votes.draft import VoteDraft
from unbraid.data.votes.sets import check_vote_limit

LEFT, TIE, RIGHT, BAD = 1, 0, -1, 2

_TIE_WORDS = ("tie", "tied", "draw", "equal", "same", "both", "neither", "=", "no_preference")
TIE_WORDS = frozenset({*_TIE_WORDS, "tie_(bothbad)", "both_bad", "both_good", "1/2_1/2", "1⁄2_1⁄2"})
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?")
_NO_SIDE = NO_ANSWER | {"?", "skip", "skipped", "unsure"}
_OPPOSITES = (
    {"0", "1"},
    {"1", "2"},
    {"a", "b"},
    {"l", "r"},
    {"left", "right"},
    {"true", "false"},
    {"yes", "no"},
)
_ASK = naming("Give {left_wins=} with the value that means the left item won.")
_TIE = naming("If it means a tie, give it as {tie=}.")
_DATE_OR_TIME = re.compile(r"\d[-:]\d\d[-:]\d\d|^\d\d?[-.] ?[^\W\d]{3}$")
_AS_TEXT = "A spreadsheet may have turned scores into dates or times. Enter them in cells formatted as text."
_ALL_CODES = naming(
    "Give {left_wins=}, {right_wins=} and, if there are ties, {tie=}. Each takes a list. "
    "If these are grades of preference, give the column as {grade=}."
)
_DEGREES = naming(
    "If they are the probability that left wins, give the column as {probability=}. "
    "Otherwise round them, and give it as {grade=}."
)


def outcome_key(value: object) -> str:
    """One spelling for `+1`, `1.0` and `1`, or for `Model A` and `model_a`."""
    text = unicodedata.normalize("NFKC", cell_text(value)).replace("−", "-")
    if _NUMBER.fullmatch(text):
        return f"{float(text.replace(',', '.')) + 0:.15g}"
    return text if len(text) == 1 and not text.isalpha() else header_key(text).rstrip("_")


class Coding:
    """What the user said about the outcome column: the side that each code means, and the codes of ties."""

    def __init__(self, left_wins: object, right_wins: object, tie: object, lists: bool, by_id: bool) -> None:
        left, right, ties = ([outcome_key(code) for code in several(v)] for v in (left_wins, right_wins, tie))
        if set(left) & set(right) or set(ties) & {*left, *right}:
            raise InputError(naming("{left_wins=}, {right_wins=} and {tie=} must be different values."))
        self.sides = dict.fromkeys(left, LEFT) | dict.fromkeys(right, RIGHT)
        self.ties = set(ties)
        self.codes = {*left, *right, *ties}
        self.lists = lists
        self.by_id = by_id


def read_outcomes(
    votes: VoteDraft, cells: np.ndarray, unselected: np.ndarray, headers: tuple[str, str], coding: Coding
) -> np.ndarray:
    """The winning side of each entry, whose cell names a side, the winner's id or a code.

    A cell may list several sides or codes, which spreads its entry. `unselected` has the cells before any
    rows were selected: a few rows may not show the whole coding.
    """
    words = dict.fromkeys(TIE_WORDS | coding.ties, TIE) | (coding.sides or side_words(*headers))
    if not coding.sides and not coding.lists:
        side = _by_id(votes, cells, headers, words, coding)
        if side is not None:
            return side
    codes, distinct = pd.factorize(cells)
    lists = [cell for cell in distinct if len(entries_of(cell)) > 1]
    if lists and not coding.lists and all(re.fullmatch(r"[-+]?\d,(0+|50*)", cell) for cell in lists):
        raise InputError(
            f"{votes.where(int(np.argmax(cells == lists[0])))}: {lists[0]!r} could be one number",
            naming("or two votes. Write the outcomes without decimal commas, or give {layout='lists'}."),
        )
    if lists:
        parts = [entries_of(cell) for cell in distinct]
        sizes = np.array([len(entries) for entries in parts])[codes]
        check_vote_limit(sizes.sum(), votes.where(0))
        votes.spread(np.repeat(np.arange(len(codes)), sizes))
        cells = np.array([entry for code in codes for entry in parts[code]], dtype=object)
        codes, distinct = pd.factorize(cells)

    keys = [outcome_key(entries_of(cell)[0]) for cell in distinct]  # without the brackets of a list of one
    typed = dict(zip(keys, distinct, strict=True))
    listing = f"the outcomes {sorted(typed.values())[:6]}"

    def place(key: str) -> str:
        return votes.where(int(np.argmax(codes == keys.index(key))))

    unknown = [key for key in typed if key not in words and key not in _NO_SIDE]
    soft = [key for key in unknown if re.fullmatch(r"-?\d+\.\d+", key) and key != "0.5"]
    if len(soft) >= min(3, len(typed)):
        problem = f"outcomes such as {soft[0]} are degrees of preference, but a vote is a win or a tie."
        raise InputError(f"{place(soft[0])}: {problem}", _DEGREES)
    if unknown and not coding.sides and not any(words.get(key) for key in typed):
        remedy = _AS_TEXT if any(map(_DATE_OR_TIME.search, distinct)) else _ASK
        raise InputError(f"{place(unknown[0])}: {listing} name neither a side nor an item.", remedy)
    if coding.sides:
        words = _completed(votes, coding, unknown, unselected) | words
    unknown = [key for key in unknown if key not in words]
    if unknown and not {LEFT, RIGHT} <= set(words.values()):
        problem = f"it is unclear what {typed[unknown[-1]]!r} means among {listing}."
        raise InputError(f"{place(unknown[-1])}: {problem}", _ALL_CODES)

    meanings = {LEFT: "that left wins", RIGHT: "that right wins", TIE: "a tie"}
    used = ", ".join(f"{typed[key]!r} means {meanings[words[key]]}" for key in sorted(typed) if key in words)
    votes.notes.append(f"In the outcome, {used}.")
    side = np.array([words.get(key, BAD) for key in keys], dtype=np.int8)[codes]
    votes.reject(side == BAD, lambda i: f"{cells[i]!r} is not a known outcome ({used})", _TIE)
    return side


def _by_id(
    votes: VoteDraft, cells: np.ndarray, headers: tuple[str, str], words: dict[str, int], coding: Coding
) -> np.ndarray | None:
    """The winning sides, if the cells hold the winners' ids. Some may hold one of the `words` instead."""
    columns = [cells, *map(votes.cells, headers)]
    if votes.match_case is False:
        columns = [each_distinct(str.casefold, column) for column in columns]
    by_id = np.select([columns[0] == columns[1], columns[0] == columns[2]], [LEFT, RIGHT], BAD)
    is_id = by_id != BAD
    if not is_id.any():
        return None
    codes, distinct = pd.factorize(cells)
    keys = [outcome_key(cell) for cell in distinct]
    by_word = np.array([words.get(key, BAD) for key in keys])[codes]
    differ = is_id & (by_word != BAD) & (by_word != by_id)
    only_ids = (is_id & (by_word == BAD)).sum()
    only_sides = (~is_id & (abs(by_word) == 1)).sum()
    like_codes = set(keys) - TIE_WORDS <= {"", "-1", "0", "0.5", "1", "2"}
    if not coding.by_id and (like_codes or (differ.any() and only_ids == only_sides)):
        entry = int(np.argmax(differ if differ.any() else is_id))
        raise InputError(
            f"{votes.where(entry)}: {cells[entry]!r} could be the winner's id or stand for a side.",
            _ASK,
            naming("If the column holds ids, name it with {winner=}."),
        )
    if only_sides > only_ids and (differ.any() or not only_ids):
        return None
    if differ.any():
        by_word[by_word != TIE] = BAD
    side = np.where(is_id, by_id, by_word)
    mixed = only_sides and not differ.any()
    votes.notes.append(f"The outcome is the winner's {'side or its id' if mixed else 'id'}.")
    votes.reject(side == BAD, lambda i: f"{cells[i]!r} is neither of the row's two items, nor a side")
    return side


def _completed(
    votes: VoteDraft, coding: Coding, unknown: list[str], unselected: np.ndarray
) -> dict[str, int]:
    """The user's codes, with those that the usual codings add: the other side's, and that of a tie."""
    codes = dict(coding.sides)
    if len(codes) == 1:
        [(code, side)] = codes.items()
        every = {outcome_key(entry) for cell in pd.unique(unselected) for entry in entries_of(cell)}
        others = [key for key in unknown if key != "0.5"]
        if code == "-1" or (code == "1" and "-1" in every - coding.ties):
            codes[str(-int(code))] = -side
        elif len(others) == 1 and {code, *others} in _OPPOSITES:
            codes[others[0]] = -side
            if code.isdecimal() and "0.5" not in unknown:
                loser = "right" if side == LEFT else "left"
                remedy = naming(f"Confirm it with {{{loser}_wins={others[0]}}}, or name the true value.")
                votes.doubt(f"{others[0]!r} was taken to mean that {loser} wins.", remedy)
    if all(codes.get(key[1:] if key.startswith("-") else f"-{key}") == -won for key, won in codes.items()):
        return codes | {"0": TIE}
    return codes | {"0.5": TIE} if codes.keys() <= {"0", "1"} else codes


def side_words(left: str, right: str) -> dict[str, int]:
    """The words that name a side, given the headers of the left and the right item."""
    words = {"left": LEFT, "right": RIGHT}
    keys = header_key(left), header_key(right)
    # `a` and `first` follow the headers, whichever of the two columns was named as left.
    for (one, other), side in ((keys, LEFT), (keys[::-1], RIGHT)):
        if re.search(r"(^|_)a($|_)", one) and re.search(r"(^|_)b($|_)", other):
            words |= {"a": side, "b": -side}
        if re.search(r"\D1$|first", one) and re.search(r"\D2$|second", other):
            words |= {"first": side, "second": -side}
        if "home" in one and "away" in other:
            words |= {"home": side, "away": -side, "h": side, "a": -side, "d": TIE}
        if "left" in one and "right" in other:
            words |= {"left": side, "right": -side, "l": side, "r": -side}
    return words | {key: side for key, side in zip(keys, (LEFT, RIGHT), strict=True) if not key.isdecimal()}
