"""What the text of a cell means: a name, a header, a number or a missing value."""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, warn

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "-", "–", "—", ".", "?"})
"""What stands for a missing number, in lower case."""

NO_ANSWER = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null"})
"""What programs write where nobody has answered, in lower case."""

FLAGS = dict.fromkeys(("true", "t", "yes", "y", "x", "1", "wahr", "vrai", "verdadero"), True)
FLAGS |= dict.fromkeys(("false", "f", "no", "n", "0", "falsch", "faux", "falso"), False)
"""What stands for true and false, in lower case. Spreadsheets write these in their own language."""

EITHER = "either"
"""The decimal mark of a file in which `1.250` may well mean 1250."""

FORMULA = re.compile(r"['\s]*[=+\-@\t\r]")
"""Text that a spreadsheet would run. `write_csv` puts an apostrophe before it; reading takes that off."""

_ROUNDED = re.compile(r"\d[.,]\d{2,}[eE]\+[1-9]\d")
_PADDING = re.compile(r"\.+0*$|^0+(?=\d+$)")
_SPACES = " \u00a0\u202f\u2009'’"
NUMBER = {
    point: re.compile(
        rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)(?:[{point}]\d*)?|[{point}]\d+)"
        r"(?:[eE][-+−]?\d+)?"
    )
    for point, group in (".,", ",.")
}
"""A number as people write it, for each decimal mark."""
AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
"""A number whose mark may set off decimals or thousands."""
_PLAIN = {point: str.maketrans(point + "−", ".-", group + _SPACES) for point, group in (".,", ",.")}


def cell_text(value: object) -> str:
    """A value as it would stand in a CSV file. 3.0 is "3": pandas turns integers beside a gap into floats."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(cell_text(part) for part in value)  # with the space, [1, 5] is not the number 1,5
    if value is None or pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) <= 2**53:
        return str(int(value))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip()


def typed_text(value: object, decimal: str | None) -> str:
    """`cell_text` under this decimal mark. A float 1.125 gets a closing 0, or it would be 1125."""
    text = cell_text(value)
    if decimal not in (None, ".") and isinstance(value, float | np.floating) and AMBIGUOUS.fullmatch(text):
        return f"{text}0"
    return text


def as_text(value: object) -> str:
    """`cell_text`, with one spelling for each accented letter."""
    return unicodedata.normalize("NFC", cell_text(value))


def entries_of(cell: str) -> list[str]:
    """The entries of a cell that lists several, such as `a;b` or `['a', 'b']`."""
    return [entry.strip("'\" ") or entry for entry in re.split("[,;|]", cell.strip("[]"))]


def several(values: object) -> list:
    """An argument that may be one value, several, or None, as a list."""
    many = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    return list(values) if many else [] if values is None else [values]  # type: ignore[call-overload]


def header_key(text: str) -> str:
    """A header or keyword without its letter case, and with one `_` for any spaces, hyphens or dots."""
    return re.sub(r"[\s_.\-]+", "_", unicodedata.normalize("NFKC", text).strip().casefold())


def each_distinct(function: Callable[[str], object], cells: np.ndarray) -> np.ndarray:
    """`function` of each cell, worked out once for each distinct one."""
    codes, distinct = pd.factorize(cells.ravel(), use_na_sentinel=False)
    values = [function(cell) for cell in distinct]
    holds_text = any(isinstance(value, str) for value in values[:1])  # NumPy pads text to the longest
    return np.array(values, dtype=object if holds_text else None)[codes].reshape(cells.shape)


def read_numbers(cells: Iterable[str], point: str) -> np.ndarray:
    """The value of each cell under one decimal mark; NaN where it has no finite one."""
    matches, plain = NUMBER[point].fullmatch, _PLAIN[point]
    values = np.array([float(cell.translate(plain)) if matches(cell) else np.nan for cell in cells])
    return np.where(np.isfinite(values), values, np.nan)


def usual_spellings(texts: Iterable[str]) -> dict[str, str]:
    """For each text, the commonest of those that differ from it only in letter case."""
    usual: dict[str, str] = {}
    return {text: usual.setdefault(text.casefold(), text) for text, _ in Counter(texts).most_common()}


def plain_spelling(name: str) -> str:
    """A name without invisible characters, wide letters, a number's leading zeros, or a closing ".0"."""
    if not name.isascii():
        name = "".join(c for c in unicodedata.normalize("NFKC", name) if unicodedata.category(c) != "Cf")
    return _PADDING.sub("", " ".join(name.split()))


def check_spellings(names: Sequence[str], where: str, match_case: bool = False, remedy: object = "") -> None:
    """Refuse rounded ids. Warn of names that have one `plain_spelling`, or differ only in letter case.

    `remedy` is offered where letter case is the only difference.
    """
    for name in filter(_ROUNDED.fullmatch, names):
        raise InputError(
            f"{where}: {name!r} is a long id that lost digits, so different ids may have merged.",
            "Export the ids again as text. In pandas, read them with dtype=str.",
        )
    first: dict[str, str] = {}
    twins = []
    for name in names:
        key = plain_spelling(name)
        if (other := first.setdefault(key if match_case else key.casefold(), name)) != name:
            twins.append((other, name))
    if not twins:
        return
    other, name = twins[0]
    more = f"There are {len(twins):,} such pairs." if len(twins) > 1 else ""
    by_case = any(one.casefold() == another.casefold() for one, another in twins)
    advice = "If they are one, spell them alike."
    warn(f"{where}: {other!r} and {name!r} count as two.", more, advice, remedy if by_case else "")
