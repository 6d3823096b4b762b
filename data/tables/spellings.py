"""Names that are kept apart although they are probably one."""

import unicodedata
import warnings
from collections.abc import Iterable

from unbraid.data.errors import InputWarning


def warn_of_spellings(names: Iterable[str], where: str, match_case: bool = False) -> None:
    """Warn if two names differ only in a closing full stop, the width of their letters, or their case."""
    first: dict[str, str] = {}
    for name in names:
        key = unicodedata.normalize("NFKC", name).rstrip(".")
        if (other := first.setdefault(key if match_case else key.casefold(), name)) != name:
            message = f"{where}: {other!r} and {name!r} count as two. If they are one, spell them alike."
            warnings.warn(message, InputWarning, stacklevel=4)
            return
