"""What a cell says about who won. The direction always comes from words, ids or the user."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming, warn
from unbraid.data.tables.cells import NO_ANSWER, cell_text, entries_of, header_key, several
from unbraid.data.votes.comparisons import check_vote_limit

LEFT, TIE, RIGHT, BAD = 1, 0, -1, 2

_TIE_WORDS = ("tie", "tied", "draw", "equal", "same", "both", "neither", "=", "no_preference")
TIE_WORDS = frozenset({*_TIE_WORDS, "tie_(bothbad)", "both_bad", "both_good", "1/2_1/2", "1⁄2_1⁄2"})
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?")
_NO_SIDE = NO_ANSWER | {"?", "skip", "skipped", "unsure"}
_ASK = naming("Give {left_wins=} with the value that means the left item won.")
_DATE_OR_TIME = re.compile(r"\d[-:]\d\d[-:]\d\d|^\d\d?[-.] ?[^\W\d]{3}$")
_AS_TEXT = "A spreadsheet may have turned scores into dates or times. Enter them in cells formatted as text."
_GRADES = naming("If these are grades of preference, give the column as {grade=}.")


def outcome_key(value: object) -> str:
    """One spelling for `+1`, `1.0` and `1`, or for `Model A` and `model_a`."""
    text = unicodedata.normalize("NFKC", cell_text(value)).replace("−", "-")
    if _NUMBER.fullmatch(text):
        return f"{float(text.replace(',', '.')) + 0:.15g}"
    return text if len(text) == 1 and not text.isalpha() else header_key(text).rstrip("_")


class Coding:
    """What the user said about the outcome column: the side that each code means, and the codes of ties."""

    def __init__(
        self, left_wins: object, right_wins: object, tie: object, lists: bool, holds_ids: bool
    ) -> None:
        left, right, ties = ([outcome_key(code) for code in several(v)] for v in (left_wins, right_wins, tie))
        self.ties = set(ties)
        codes = [*several(left_wins), *several(right_wins), *several(tie)]
        self.typed = {outcome_key(code): cell_text(code) for code in codes}
        if set(left) & set(right) or self.ties.intersection(left + right):
            raise InputError(naming("{left_wins=}, {right_wins=} and {tie=} must be different values."))
        self.sides = dict.fromkeys(left, LEFT) | dict.fromkeys(right, RIGHT)
        self.lists, self.holds_ids = lists, holds_ids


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
    words = dict.fromkeys(TIE_WORDS | coding.ties, TIE)
    if not coding.sides:
        by_id = np.where(cells == left, LEFT, np.where(cells == right, RIGHT, BAD))
        is_id = by_id != BAD
        whole = [outcome_key(cell) for cell in distinct]
        ties = np.array([key in words for key in whole], dtype=bool)[codes]
        by_id[~is_id & ties] = TIE
        words |= side_words(*headers)
        by_word = np.array([words.get(key, BAD) for key in whole], dtype=np.int8)[codes]
        id_faults, word_faults = (by_id == BAD).sum(), (by_word == BAD).sum()
        either = np.where(by_id == BAD, by_word, by_id)
        agree = ((by_word == BAD) | (by_word == either)).all()
        if agree and (either == BAD).sum() < min(id_faults, word_faults) and not coding.lists:
            meaning = "The outcome is the winner's side or its id."
            return Outcomes(every, either, meaning, "is neither a side nor one of the row's two items")
        if is_id.any() and id_faults <= word_faults and not coding.lists:
            small = set(whole) - TIE_WORDS <= {"", "-1", "0", "0.5", "1", "2"}
            differ = (by_id != by_word) & (id_faults == word_faults)
            if (small or differ.any()) and not coding.holds_ids:
                row = int(np.argmax(differ if differ.any() else is_id))
                raise InputError(
                    f"{where(row)}: {cells[row]!r} could be the winner's id or stand for a side.",
                    _ASK,
                    naming("If the column holds ids, name it with {winner=}."),
                )
            meaning = "The outcome is the winner's id."
            return Outcomes(every, by_id, meaning, "is neither of the row's two items")

    lists = [cell for cell in distinct if len(entries_of(cell)) > 1]
    if lists and not coding.lists and all(re.fullmatch(r"[-+]?\d,(0+|50*)", cell) for cell in lists):
        raise InputError(
            f"{where(int(np.argmax(cells == lists[0])))}: {lists[0]!r} could be one number",
            naming("or two votes. Write the outcomes without decimal commas, or give {layout='lists'}."),
        )
    keys = [[outcome_key(part) for part in entries_of(cell)] for cell in distinct]
    found = list(dict.fromkeys(key for parts in keys for key in parts))
    typed = coding.typed | {outcome_key(part): part for cell in distinct for part in entries_of(cell)}

    def place(key: str) -> str:
        return where(int(np.argmax(np.array([key in parts for parts in keys])[codes])))

    soft = [
        key for key in found if re.fullmatch(r"-?\d+\.\d+", key) and key not in {"0.5", *words, *coding.sides}
    ]
    if len(soft) >= min(3, len(found)):
        raise InputError(
            f"{place(soft[0])}: outcomes such as {soft[0]} are degrees of preference, but a vote is a "
            "win or a tie.",
            naming(
                "If they are the probability that left wins, give the column as {probability=}. "
                "Otherwise round them, and give it as {grade=}."
            ),
        )
    if coding.sides:
        signed = any(outcome_key(part) == "-1" for cell in pd.unique(unselected) for part in entries_of(cell))
        words = _codes(coding.sides, found, words, signed, place, typed)
    elif not any(words.get(key, TIE) != TIE for key in found) and set(found) - words.keys() - {""}:
        first = next(key for key in found if key and key not in words)
        remedy = _AS_TEXT if any(map(_DATE_OR_TIME.search, distinct)) else _ASK
        raise InputError(f"{place(first)}: {_listing(found, typed)} name neither a side nor an item.", remedy)
    used = ", ".join(
        f"{typed[key]!r} means {('a tie', 'that left wins', 'that right wins')[words[key]]}"
        for key in sorted(words.keys() & found)
    )
    sides = np.array([words.get(key, BAD) for parts in keys for key in parts], dtype=np.int8)
    sizes = np.array([len(parts) for parts in keys], dtype=np.int64)
    check_vote_limit(sizes[codes].sum(), where(0))
    cell = np.repeat(every, sizes[codes])
    within = np.arange(len(cell)) - (np.cumsum(sizes[codes]) - sizes[codes])[cell]
    side = sides[(np.cumsum(sizes) - sizes)[codes[cell]] + within]
    return Outcomes(cell, side, f"In the outcome, {used}.", f"is not a known outcome ({used})")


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


def _listing(found: list[str], typed: dict[str, str]) -> str:
    return f"the outcomes {sorted(typed[key] for key in found)[:6]}"


def _codes(
    given: dict[str, int],
    found: list[str],
    ties: dict[str, int],
    signed: bool,
    place: Callable[[str], str],
    typed: dict[str, str],
) -> dict[str, int]:
    """Complete a coding that names the values of only one side."""
    key, side = min(given.items())
    if len(set(given.values())) == 1:
        others = [other for other in found if other not in {*ties, *given, *_NO_SIDE}]
        halves = key in ("0", "1") and "0.5" in others
        others = [other for other in others if not (halves and other == "0.5")]
        among = _listing(found, typed)
        other = "".join(others[-1:])
        both = naming("Give {left_wins=}, {right_wins=} and, if there are ties, {tie=}. Each takes a list.")
        negated = key == "-1" or (key == "1" and signed and "-1" not in ties)
        if len(given) == 1 and negated and (key == "1" or "1" in others or others in ([], ["0"])):
            given = given | {str(-int(key)): -side}
        elif given.keys().isdisjoint(found) and {key, *others} not in ({"0", "1"}, {"1", "2"}):
            raise InputError(f"{place(found[0])}: no outcome is {typed[key]!r} among {among}.", both)
        elif len(others) > 1 or (others and (negated or other.isdecimal() != key.isdecimal())):
            raise InputError(
                f"{place(other)}: it is unclear what {typed[other]!r} means among {among}.", both, _GRADES
            )
        elif others:
            given, loser = given | {other: -side}, "right" if side == LEFT else "left"
            if not halves and other != loser:
                remedy = naming(
                    f"Confirm it with {{{loser}_wins=}}, or name the true value.",
                    **{f"{loser}_wins": typed[other]},
                )
                warn(f"{place(other)}: {typed[other]!r} was taken to mean that {loser} wins.", remedy)
    if all(
        given.get(code[1:] if code.startswith("-") else f"-{code}") == -won for code, won in given.items()
    ):
        ties = ties | {"0": TIE}
    elif given.keys() <= {"0", "1"}:
        ties = ties | {"0.5": TIE}
    return ties | given
