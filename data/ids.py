"""Matching the ids in one table to the items of another."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from unbraid.data.errors import InputError, naming

IMAGE_EXTENSION = re.compile(r"\.(?:png|jpe?g|jfif|tiff?|bmp|p[gpbn]m|gif|webp|npy)$", re.IGNORECASE)


def match_ids(
    wanted: Sequence[str] | np.ndarray,
    known: Sequence[str] | np.ndarray,
    *,
    where: Callable[[int], str] | None = None,
    skip_unknown: bool = False,
) -> np.ndarray:
    """The position in `known` of each wanted id.

    An id matches exactly, or else as a path with either slash: one path must be the end of the other, as a
    file name is, and either may lack the image extension. An id that fits several items is always an error.

    Args:
        where: Gives the place of `wanted[i]` for messages, such as `Table.where`.
        skip_unknown: Return -1 for an id that fits no item, instead of raising `InputError`.

    Returns:
        One position for each of `wanted`.
    """
    names = [str(name) for name in known]
    exact = {name: position for position, name in enumerate(names)}
    if len(exact) < len(names):
        twice = next(name for position, name in enumerate(names) if exact[name] != position)
        raise InputError(f"Two items have the id {twice!r}. Give each item its own.")
    positions = np.array([exact.get(str(name), -1) for name in wanted], dtype=np.int64)
    missing = np.flatnonzero(positions < 0).tolist()
    if not missing:
        return positions

    def place(index: int) -> str:
        return f"{where(index)}: " if where else ""

    paths, texts = _Paths(names), [str(name) for name in wanted]
    claimed: dict[int, str] = {}
    for index in missing:
        name = texts[index]
        found = paths.find(name)
        if len(found) > 1:
            examples = ", ".join(repr(names[position]) for position in found[:3])
            raise InputError(
                f"{place(index)}the id {name!r} fits {len(found)} items ({examples}). Write its path."
            )
        if found:
            positions[index] = found[0]
            other = claimed.setdefault(found[0], name)
            if not _same_file(name, other):
                raise InputError(
                    f"{place(index)}the ids {other!r} and {name!r} both fit the item {names[found[0]]!r}. "
                    "Read the items from the folder that holds both."
                )
    unknown = np.flatnonzero(positions < 0).tolist()
    if unknown and not skip_unknown:
        name, others = texts[unknown[0]], len({texts[index] for index in unknown}) - 1
        hint = near_matches(name, names) or f" The items have ids such as {', '.join(map(repr, names[:3]))}."
        more = f" Other unknown ids: {others:,}." if others else ""
        problem = f"{place(unknown[0])}no item has the id {name!r}.{hint}{more}"
        if where is None:  # the ids of a question, which has no rows to leave out
            raise InputError(problem)
        raise InputError(problem, naming("Correct it, or leave such rows out with {skip_unknown=True}."))
    return positions


def _split(name: str) -> tuple[tuple[str, ...], str]:
    """The parts of a path, and its image extension in lower case."""
    name = unicodedata.normalize("NFC", name).strip().replace("\\", "/")
    stem = IMAGE_EXTENSION.sub("", name)
    return tuple(part for part in stem.split("/") if part not in ("", ".")), name[len(stem) :].lower()


def _same_file(first: str, second: str) -> bool:
    (a, a_extension), (b, b_extension) = _split(first), _split(second)
    ends_agree = all(x == y for x, y in zip(reversed(a), reversed(b), strict=False))
    return ends_agree and (a_extension == b_extension or not (a_extension and b_extension))


class _Paths:
    """Known ids, looked up by the whole path or by any end of it."""

    def __init__(self, names: list[str]) -> None:
        self.whole: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self.ends: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self.extensions = []
        for position, (parts, extension) in enumerate(map(_split, names)):
            self.extensions.append(extension)
            self.whole[parts].append(position)
            for start in range(len(parts)):
                self.ends[parts[start:]].append(position)

    def find(self, name: str) -> list[int]:
        parts, extension = _split(name)
        # A bare file name says nothing about its folder, so it must be unique among all folders.
        searches = [self.whole.get(parts, [])] if len(parts) > 1 else []
        searches += [self.ends.get(parts, [])]
        searches += [self.whole.get(parts[start:], []) for start in range(1, len(parts))]
        for step, positions in enumerate(searches):
            # Without an extension on either side, `org/model` and `model` need not be paths at all.
            longer = step > (len(parts) > 1)
            found = [
                position
                for position in positions
                if (not extension or self.extensions[position] in (extension, ""))
                and (not longer or extension or self.extensions[position])
            ]
            if found:
                return found
        return []


def near_matches(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the closest of `known`; "" if none is close."""

    def loose(text: str) -> str:
        leaf = "".join(_split(text)[0][-1:]).casefold()
        return re.sub(r"^\W*0*|(\.0+)?\W*$", "", leaf)

    candidates, target = list(known), loose(name)
    by_leaf = {loose(other): other for other in candidates[:50_000]}
    close = [other for other in candidates if loose(other) == target][:3]
    close = close or [by_leaf[leaf] for leaf in difflib.get_close_matches(target[:200], by_leaf, n=3)]
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


def natural_key(name: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sorts `img2` before `img10`."""
    parts = re.split(r"([0-9]+)", name)
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p.casefold() for i, p in enumerate(parts)], name
