"""How strong a vote is: its grade on a scale, or a judge's probability."""

import math
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming
from unbraid.data.tables.cells import MISSING, each_distinct
from unbraid.data.votes.draft import VoteDraft
from unbraid.data.votes.outcomes import BAD, LEFT, RIGHT, TIE, TIE_WORDS, Coding, outcome_key, side_words

MAX_GRADE = 10
"""The most grades on one side of a scale."""

_ADVERBS = (  # from the weakest to the strongest
    "negligibly|negligible|barely|marginally|marginal",
    "slightly|slight|a_bit|a_little|weakly|weak",
    "somewhat|moderately|moderate",
    "",
    "clearly|clear",
    "much|a_lot|far|strongly|strong|significantly|significant|definitely",
    "very_much|much_much|very_strongly|very_strong|extremely",
)
_PLAIN = _ADVERBS.index("")
_POLARITY = {"better": 1, "prefer": 1, "preferred": 1, "wins": 1, "worse": -1}
_FILLERS = {"is", "was", "i", "the", "one", "response", "model", "option", "answer", "image", "item", ""}
_SAME = re.compile(
    r"(about_|roughly_)?(the_)?(same|equal)|equally_(good|bad)|no_difference|similar|neutral|\w=\w"
)
_DIRECTION = naming(
    "Give {left_wins=} with a value that means the left item won, and {tie=} with the middle of the scale "
    "unless it is 0. If the column only says how large the win was, name the winner too, with {outcome=}."
)


def read_probabilities(votes: VoteDraft, label: str) -> tuple[np.ndarray, np.ndarray]:
    """From the probability that left wins: the likelier side of each row, and that side's probability."""
    left = votes.numbers(label, "probabilities from 0 to 1")
    cells = votes.cells(label)
    votes.leave_out_unanswered(np.isnan(left), label)
    votes.reject((left < 0) | (left > 1), lambda row: f"{cells[row]!r} is not a probability from 0 to 1")
    votes.notes.append(f"{label!r} is the probability that the first of the two items wins.")
    return np.where(left < 0.5, RIGHT, LEFT), np.maximum(left, 1 - left)


def read_grades(
    votes: VoteDraft, label: str, headers: tuple[str, str], coding: Coding
) -> tuple[np.ndarray, np.ndarray]:
    """From a scale that runs from one side to the other: the winning side of each row, and its grade."""
    typed = _spellings(votes, label)
    keys = list(typed)
    if 2 * sum(not math.isnan(_number(key)) for key in keys) >= len(keys):
        scale = _numbered_scale(keys, coding)
    else:
        scale = _worded_scale(keys, side_words(*headers), coding)
    if not any(scale.values()) and set(keys) - scale.keys():
        grades = list(typed.values())[:7]
        raise InputError(f"{votes.table.name}: the grades {grades} do not say which side won.", _DIRECTION)
    scale |= {key: 0 for key in keys if key in TIE_WORDS | coding.ties}
    if "" not in coding.ties:
        votes.leave_out_unanswered(votes.answers(votes.cells(label), (), coding.codes) == "", label)
    signed = _on_scale(votes, label, scale | dict.fromkeys(coding.ties, 0))
    meanings = [
        f"{typed.get(key, key)!r} {_meaning(scale[key])}"
        for key in sorted(scale, key=lambda key: -scale[key])
    ]
    votes.notes.append(f"Grades: {', '.join(meanings)}.")
    return np.sign(signed), np.abs(signed)


def read_margins(votes: VoteDraft, label: str, side: np.ndarray) -> np.ndarray:
    """The grade of each row, from a column that says how large the win was, beside one that says whose."""
    keys = list(_spellings(votes, label))
    scale = {key: int(key) for key in keys if key.isdecimal() and int(key) <= MAX_GRADE}
    if not scale:
        parsed = {key: _parse(key) for key in keys}
        levels = {key: level for key, (level, polarity, rest) in parsed.items() if polarity >= 0 and not rest}
        scale = _numbered_levels(levels)
    grades = _on_scale(votes, label, scale, needed=(side != TIE) & (side != BAD))
    votes.notes.append(f"{label!r} grades each win, from 1 for the weakest; 0 is a tie.")
    return np.where(side == TIE, 0, grades)


def in_graded_words(cells: np.ndarray, headers: tuple[str, str]) -> bool:
    """Whether an outcome column holds phrases such as `A much better`, and not sides or ids."""
    distinct = pd.unique(cells)
    if len(distinct) > 100:
        return False
    sides = side_words(*headers)
    parsed = [_parse(outcome_key(cell)) for cell in distinct]
    return any(
        level != _PLAIN and polarity and (not rest or rest in sides) for level, polarity, rest in parsed
    )


def _spellings(votes: VoteDraft, label: str) -> dict[str, str]:
    """A column's values as typed, by their key. They come from all rows: a few may not show the scale."""
    cells = [cell for cell in pd.unique(votes.whole.cells(label)) if cell.lower() not in MISSING]
    return {outcome_key(cell): cell for cell in cells}


def _on_scale(
    votes: VoteDraft, label: str, scale: Mapping[str, int], needed: np.ndarray | bool = True
) -> np.ndarray:
    cells = votes.cells(label)
    values = each_distinct(lambda cell: scale.get(outcome_key(cell), math.nan), cells).astype(float)
    typed = _spellings(votes, label)
    known = f"the grades {[typed.get(key, key) for key in scale]}" if scale else "the grades"
    rule = f"A scale has whole steps, at most {MAX_GRADE} to a side"
    votes.reject(np.isnan(values) & needed, lambda row: f"{cells[row]!r} is not among {known}. {rule}")
    return np.nan_to_num(values).astype(np.int64)


def _number(key: str) -> float:
    return float(key) if re.fullmatch(r"-?\d+(\.\d+)?", key) else math.nan


def _numbered_scale(keys: list[str], coding: Coding) -> dict[str, int]:
    """Each number's steps from the middle of the scale, positive where left wins."""
    given = {_number(key): side for key, side in coding.sides.items()}
    ties = [_number(key) for key in coding.ties if not math.isnan(_number(key))]
    if not given or any(map(math.isnan, given)):
        return {}
    values = {key: _number(key) for key in keys if not math.isnan(_number(key))}
    if ties:
        middle = sum(ties) / len(ties)
    elif min(*given, *values.values()) < 0 and 0 not in given:
        middle = 0.0
    elif len(set(given.values())) == 2:  # the user has named both ends
        middle = (min(given) + max(given)) / 2
        values = {key: value for key, value in values.items() if min(given) <= value <= max(given)}
    else:
        return {}
    directions = {side * np.sign(value - middle) for value, side in given.items()}
    if directions not in ({1}, {-1}):
        raise InputError(
            naming("{left_wins=} and {right_wins=} must lie on opposite sides of the scale's middle,"),
            f"which is {middle:g}.",
        )
    direction = directions.pop()
    steps = {key: direction * (value - middle) for key, value in values.items() if value.is_integer()}
    scale = {key: int(np.sign(step)) * math.ceil(abs(step)) for key, step in steps.items()}
    return {key: grade for key, grade in scale.items() if abs(grade) <= MAX_GRADE}


def _parse(key: str) -> tuple[int, int, str]:
    """A phrase's place in `_ADVERBS`, 1 for better and -1 for worse (or else 0), and its other words."""
    key = re.sub(r"_?>>_?\w+$", "_much_better", key)
    key = re.sub(r"_?>_?\w+$", "_better", key)
    level = _PLAIN
    for place, adverbs in reversed(list(enumerate(_ADVERBS))):
        if adverbs and (found := re.search(rf"(^|_)({adverbs})(_|$)", key)):
            level = place
            key = f"{key[: found.start()]}_{key[found.end() :]}"
            break
    words = [word for word in key.partition("_than_")[0].split("_") if word not in _FILLERS]
    polarity = sum(_POLARITY.get(word, 0) for word in words)
    return level, int(np.sign(polarity)), "_".join(word for word in words if word not in _POLARITY)


def _worded_scale(keys: list[str], sides: dict[str, int], coding: Coding) -> dict[str, int]:
    """Each phrase's grade, positive where left wins. A side that it does not name comes from the user."""
    subjects = {_parse(word)[2]: side for word, side in sides.items() if _parse(word)[2]}
    ties = {key: 0 for key in keys if _SAME.fullmatch(key) or key in TIE_WORDS | coding.ties}
    for key, side in coding.sides.items():
        _, polarity, subject = _parse(key)
        subjects[subject] = side * (polarity or 1)
    parsed = {key: _parse(key) for key in keys if key not in ties}
    winners = {
        key: subjects[rest] * (sign or 1) for key, (_, sign, rest) in parsed.items() if rest in subjects
    }
    levels = {key: parsed[key][0] for key in winners}
    named = {side: [key for key, won in coding.sides.items() if won == side] for side in (LEFT, RIGHT)}
    if any(len({_parse(key)[0] for key in words}) < len(words) for words in named.values()):
        # The words are not known here, so their grades follow the order in which the user listed them.
        return {key: side * (named[side].index(key) + 1) for key, side in coding.sides.items()} | ties
    return {key: winners[key] * grade for key, grade in _numbered_levels(levels).items()} | ties


def _numbered_levels(levels: Mapping[str, int]) -> dict[str, int]:
    used = sorted(set(levels.values()))
    return {key: used.index(level) + 1 for key, level in levels.items()}


def _meaning(signed: int) -> str:
    if signed == 0:
        return "is a tie"
    return f"is {abs(signed)} for {'left' if signed > 0 else 'right'}"
