"""What a cell says about who won. The direction always comes from words, ids or the user."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError
from unbraid.data.tables.files import cell_text
from unbraid.data.tables.table import header_key
from unbraid.data.votes.comparisons import check_vote_limit

LEFT, TIE, RIGHT, BAD = 1, 0, -1, 2

_TIE_WORDS = ("tie", "tied", "draw", "equal", "same", "both", "neither", "=", "no_preference")
TIE_WORDS = frozenset({*_TIE_WORDS, "tie_(bothbad)", "both_bad", "both_good"})
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?")
_UNANSWERED = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "?", "skip", "skipped", "unsure"})
_LIST = re.compile(r"\s*[,;|]\s*")


def outcome_key(value: Any) -> str:
    """One spelling for `+1`, `1.0` and `1`, or for `Model A` and `model_a`."""
    text = unicodedata.normalize("NFKC", cell_text(value)).strip().replace("−", "-")
    if _NUMBER.fullmatch(text):
        return f"{float(text.replace(',', '.')) + 0:.15g}"
    return text if len(text) == 1 and not text.isalpha() else header_key(text).rstrip("_")


@dataclass(frozen=True)
class Coding:
    """What the user said about the outcome column."""

    left_wins: Any = None
    right_wins: Any = None
    tie: Any = None
    lists: bool = False
    holds_ids: bool = False

    def ties(self) -> set[str]:
        values = self.tie if isinstance(self.tie, list | tuple | set) else [self.tie]
        return {outcome_key(value) for value in values if value is not None}


@dataclass(frozen=True)
class Outcomes:
    """One entry for each vote: the index of its cell, and LEFT, RIGHT, TIE or BAD."""

    cell: np.ndarray
    side: np.ndarray
    meaning: str
    expected: str


def read_outcomes(
    cells: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    headers: tuple[str, str],
    coding: Coding,
    where: Callable[[int], str],
    unselected: np.ndarray,
) -> Outcomes:
    """Read cells that name a side, the winner's id, a code, or a list of sides or codes.

    `unselected` is the column before any rows were selected: a few rows may not show the whole coding.
    """
    codes, distinct = pd.factorize(cells)
    every = np.arange(len(cells))
    coded = coding.left_wins is not None or coding.right_wins is not None
    words = dict.fromkeys(TIE_WORDS | coding.ties(), TIE)
    if not coded:
        by_id = np.where(cells == left, LEFT, np.where(cells == right, RIGHT, BAD))
        is_id = by_id != BAD
        whole = [outcome_key(cell) for cell in distinct]
        ties = np.array([key in words for key in whole], dtype=bool)[codes]
        by_id[~is_id & ties] = TIE
        words |= _side_words(*headers)
        by_word = np.array([words.get(key, BAD) for key in whole], dtype=np.int8)[codes]
        id_faults, word_faults = (by_id == BAD).sum(), (by_word == BAD).sum()
        if is_id.any() and id_faults <= word_faults and not coding.lists:
            small = set(whole) - TIE_WORDS <= {"", "-1", "0", "0.5", "1", "2"}
            differ = (by_id != by_word) & (id_faults == word_faults)
            if (small or differ.any()) and not coding.holds_ids:
                row = int(np.argmax(differ if differ.any() else is_id))
                raise InputError(
                    f"{where(row)}: {cells[row]!r} could be the winner's id or stand for a side. "
                    "Give left_wins= with the value that means the left item won, "
                    "or name the column with winner= if it holds ids."
                )
            return Outcomes(
                every, by_id, "The outcome is the winner's id.", "is neither of the row's two items"
            )

    split = _splitter(distinct, coding, where, codes)
    keys = [[outcome_key(part) for part in split(cell)] for cell in distinct]
    frequency: dict[str, int] = {}
    for parts, count in zip(keys, np.bincount(codes), strict=True):
        for key in parts:
            frequency[key] = frequency.get(key, 0) + count

    def place(key: str) -> str:
        return where(int(np.argmax(np.array([key in parts for parts in keys])[codes])))

    if coded:
        signed = any(outcome_key(part) == "-1" for cell in pd.unique(unselected) for part in split(cell))
        words = _codes(coding, frequency, words, signed, place)
    elif not any(words.get(key, TIE) != TIE for key in frequency) and frequency.keys() - words.keys() - {""}:
        first = next(key for key in frequency if key and key not in words)
        raise InputError(
            f"{place(first)}: the outcomes {sorted(frequency)[:6]} name neither a side nor an item. "
            "Give left_wins= with the value that means the left item won."
        )
    used = ", ".join(
        f"{key!r} means {('a tie', 'that left wins', 'that right wins')[words[key]]}"
        for key in sorted(frequency.keys() & words.keys())
    )
    sides = np.array([words.get(key, BAD) for parts in keys for key in parts], dtype=np.int8)
    sizes = np.array([len(parts) for parts in keys], dtype=np.int64)
    check_vote_limit(sizes[codes].sum(), where(0))
    cell = np.repeat(every, sizes[codes])
    within = np.arange(len(cell)) - (np.cumsum(sizes[codes]) - sizes[codes])[cell]
    side = sides[(np.cumsum(sizes) - sizes)[codes[cell]] + within]
    return Outcomes(cell, side, f"In the outcome, {used}.", f"is not a known outcome ({used})")


def _side_words(left: str, right: str) -> dict[str, int]:
    words = {"left": LEFT, "right": RIGHT}
    keys = header_key(left), header_key(right)
    # `a` and `first` follow the headers, whichever of the two columns was named as left.
    for (one, other), side in ((keys, LEFT), (keys[::-1], RIGHT)):
        if re.search(r"(^|_)a($|_)", one) and re.search(r"(^|_)b($|_)", other):
            words |= {"a": side, "b": -side}
        if re.search(r"\D1$|first", one) and re.search(r"\D2$|second", other):
            words |= {"first": side, "second": -side}
        if "left" in one and "right" in other:
            words |= {"left": side, "right": -side, "l": side, "r": -side}
    return words | {key: side for key, side in zip(keys, (LEFT, RIGHT), strict=True) if not key.isdecimal()}


def _splitter(
    distinct: np.ndarray, coding: Coding, where: Callable[[int], str], codes: np.ndarray
) -> Callable[[str], list[str]]:
    """How to split a cell into votes."""
    several = [index for index, cell in enumerate(distinct) if _LIST.search(cell)]
    if not several:
        return lambda cell: [cell.strip("[]") or cell]
    if not coding.lists and all(re.fullmatch(r"[-+]?\d,(0+|50*)", distinct[index]) for index in several):
        raise InputError(
            f"{where(int(np.argmax(codes == several[0])))}: {distinct[several[0]]!r} could be one number "
            "or two votes. Write the outcomes without decimal commas, or give layout='lists'."
        )
    return lambda cell: [part.strip("'\" ") for part in _LIST.split(cell.strip("[]"))]


def _codes(
    coding: Coding, frequency: dict[str, int], ties: dict[str, int], signed: bool, place: Callable[[str], str]
) -> dict[str, int]:
    """Complete the coding from the value for one side."""
    values = ((coding.left_wins, LEFT), (coding.right_wins, RIGHT))
    given = {outcome_key(value): side for value, side in values if value is not None}
    if len(given) < sum(value is not None for value, _ in values) or given.keys() & coding.ties():
        raise InputError("left_wins=, right_wins= and tie= must be different values.")
    if len(given) == 1:
        [(key, side)] = given.items()
        others = sorted(frequency.keys() - ties.keys() - {key} - _UNANSWERED, key=frequency.__getitem__)
        if key in ("0", "1") and "0.5" in others:
            others.remove("0.5")
        if key == "-1" or (key == "1" and signed and "-1" not in ties):
            if key == "-1" and others and "1" not in others and others != ["0"]:
                raise InputError(
                    f"{place(others[0])}: it is unclear what {others[0]!r} means. Give right_wins=."
                )
            given[str(-int(key))] = -side
        elif key not in frequency and not (len(others) == 1 and {key, *others} in ({"0", "1"}, {"1", "2"})):
            raise InputError(
                f"{place(next(iter(frequency)))}: no outcome is {key!r}; "
                f"the values are {sorted(frequency)[:6]}. Check left_wins=, or give right_wins= too."
            )
        elif len(others) > 1 or any(other.isdecimal() != key.isdecimal() for other in others):
            raise InputError(
                f"{place(others[0])}: it is unclear what {others[0]!r} means among the outcomes "
                f"{sorted(frequency)[:6]}. Give left_wins=, right_wins= and, if there are ties, tie=."
            )
        elif others:
            given[others[0]] = -side
    if given.keys() == {"-1", "1"}:
        ties = ties | {"0": TIE}
    elif given.keys() <= {"0", "1"}:
        ties = ties | {"0.5": TIE}
    return ties | given
