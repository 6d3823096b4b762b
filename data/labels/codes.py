"""Labels and domains as integer codes, with the user's own values as the vocabulary."""

import contextlib
import re
from collections.abc import Collection, Hashable, Mapping, Set
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from unbraid.data.containers import as_pandas, check_container
from unbraid.data.errors import InputError, listed, naming, warn
from unbraid.data.tables.cells import NO_ANSWER, cell_text, check_spellings, several

Values: TypeAlias = ArrayLike | Collection
"""One value for each item: a list, an array, a tensor or a Series."""
Words: TypeAlias = Hashable | Collection[Hashable]

NO_DOMAIN = NO_ANSWER | {"?"}
_NO_LABEL = NO_DOMAIN | {"n.a.", "unlabelled", "unlabeled"}  # None and - may be classes
_PERHAPS_NO_LABEL = re.compile(
    r"(?i)(?:un|not[\W_]?)(?:known|label+ed|assigned|annotated|classified|determined|identified|specified)"
    r"|no[\W_]?(?:label|class|data)|missing|unk|tbd|todo|pending|n\.d\.|-9+"
)


def no_label_words(unlabelled: Words) -> frozenset[str]:
    """The usual words for no label and the user's, in lower case. An empty list leaves only empty text."""
    words = {cell_text(word).casefold() for word in several(unlabelled)}
    return frozenset({""}) if unlabelled is not None and not words else _NO_LABEL | words


def encode_labels(y: Values, n: int, *, name: str = "y", unlabelled: Words = None) -> tuple[np.ndarray, list]:
    """Codes, with -1 for an unlabelled row, and the label that each code stands for.

    None, NaN, empty text and words such as "N/A" and "unlabelled" are unlabelled. So is -1 among whole
    numbers, as in scikit-learn, unless the labels are exactly -1 and 1, or a scale that goes on to -2.

    Args:
        unlabelled: A further value that means no label, or several. With `[]`, every word is a class.

    Returns:
        One code for each row, and the classes in order.
    """
    y = cast(Values, as_pandas(y))
    codes, values = factorize_values(y, n, name)
    words = no_label_words(unlabelled)
    dropped = [value for value in values if cell_text(value).casefold() in words]
    codes, values = _recode(codes, values, [value for value in values if value not in dropped])
    if dropped and unlabelled is None:
        advice = naming("To keep it as a class, give {unlabelled=[]}.")
        warn(f"{name}: {listed(dropped)} counts as no label.", advice)
    for value in (v for v in values if len(words) > 1 and _PERHAPS_NO_LABEL.fullmatch(cell_text(v))):
        advice = naming("If it means no label, give {unlabelled=}.", unlabelled=value)
        warn(f"{value!r} was read as a class.", advice)
    _check_categories(y, values, n, "classes")
    whole = all(isinstance(value, int | float) and value % 1 == 0 for value in values)
    among_text = all(isinstance(value, str) or value == -1 for value in values)  # scikit-learn's mixed form
    if -1 in values and (whole or among_text) and set(values) != {-1, 1} and -2 not in values:
        return _recode(codes, values, [value for value in values if value != -1])
    return codes, values


def encode_domains(domains: Values, n: int, partial: bool = False) -> tuple[np.ndarray, list]:
    """Codes, and the domain that each stands for. The value -1 is a domain like any other.

    Every row needs one. With `partial` only some do, and the others get the code -1.
    """
    domains = cast(Values, as_pandas(domains))
    codes, values = factorize_values(domains, n, "domains")
    missing = np.flatnonzero(codes < 0)
    if len(missing) and not (partial and values):
        raise InputError(
            f"domains, row {missing[0]}: the domain is missing ({len(missing):,} of {n:,} rows have none). "
            "Fill it in, or leave the row out."
        )
    _check_categories(domains, values, n, "domains")
    return codes, values


def _check_categories(given: Values, values: list, n: int, kind: str) -> None:
    """Refuse measurements, each of which would become a category, unless the dtype says so."""
    texts = [cell_text(value) for value in values]
    names = [value for value in values if isinstance(value, str)]
    check_spellings(names, f"The {kind}", match_case=all(len(name) < 3 for name in names))  # as genotypes
    numbers = [text for text in texts if re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", text)]
    whole = all(text.lstrip("-+").isdecimal() for text in numbers)
    most = max(20, n / 2) if whole else min(20, max(5, n / 2))
    if len(numbers) > most and not isinstance(getattr(given, "dtype", None), pd.CategoricalDtype):
        raise InputError(
            f"The {kind} are {len(numbers):,} different numbers in {n:,} rows ({listed(values, 3)}), so "
            "they look like measurements. Group continuous values first, as pandas.qcut(values, 3) does. "
            "If each is a category, give them the pandas dtype 'category', or in a file put a letter before "
            "each."
        )


def is_ordered(values: Values) -> bool:
    """Whether these are an ordered pandas category."""
    return bool(getattr(getattr(as_pandas(values), "dtype", None), "ordered", False))


def factorize_values(values: Values, n: int, name: str) -> tuple[np.ndarray, list]:
    """Codes, with -1 for None, NaN and empty text, and the distinct values in order, if they have one."""
    column = _column(values, name)
    if len(column) != n:
        raise InputError(f"{name} has {len(column):,} values for {n:,} items. Give one for each item.")
    try:
        codes, distinct = pd.factorize(column, sort=is_ordered(column))
    except TypeError:
        raise InputError(
            f"{name} must hold one hashable value for each item, such as a number or text."
        ) from None
    found = [
        value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value for value in distinct
    ]
    kept = [value for value in found if not isinstance(value, str) or value.strip()]
    with contextlib.suppress(TypeError):
        kept = kept if is_ordered(column) else sorted(kept)
    return _recode(codes, found, kept)


def _recode(codes: np.ndarray, values: list, kept: list) -> tuple[np.ndarray, list]:
    position = {value: code for code, value in enumerate(kept)}
    return np.array([*(position.get(value, -1) for value in values), -1], dtype=np.int64)[codes], kept


def _column(values: object, name: str) -> pd.Series:
    values = as_pandas(values)
    if isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    if hasattr(values, "__array__") and not hasattr(values, "shape"):
        values = np.asarray(values)
    if isinstance(values, str | bytes | Mapping | Set) or not hasattr(values, "__iter__"):
        raise InputError(f"{name} must be a list, array or Series, not {type(values).__name__}.")
    if hasattr(values, "shape"):
        check_container(values, name)
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    if not hasattr(values, "shape"):  # a list, in which a tuple is one label and tensors are numbers
        scalars = [value.item() if getattr(value, "shape", None) == () else value for value in values]
        return pd.Series(scalars, dtype=object)
    array = np.asarray(values)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(
            f"{name} has shape {array.shape}. Give one value for each item; for one-hot rows, argmax."
        )
    column = pd.Series(array.ravel(), dtype=None if array.dtype.kind in "biumM" else object)
    if isinstance(values, np.ma.MaskedArray):
        return column.astype(object).mask(np.ma.getmaskarray(values).ravel())
    return column
