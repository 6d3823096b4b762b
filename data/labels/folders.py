"""Classes and domains from the names of the folders that hold the images."""

import os
from collections import Counter
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from unbraid.data.errors import InputError, naming
from unbraid.data.files import Files, enclosing_zip
from unbraid.data.ids import IMAGE_EXTENSION
from unbraid.data.tables.reader import TableSource
from unbraid.data.tables.table import Column, Table

Choice = Column | Literal[False] | None


def tree_table(source: TableSource, label: Choice, domain: Choice) -> Table | None:
    """The images under a folder or zip as a table of id, label and domain; None for any other source."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    if not path.is_dir() and not enclosing_zip(path):
        return None
    with Files(path) as files:
        if files.root != files.path:
            return None
        names = [name for name in files.names if IMAGE_EXTENSION.search(name)]
    folders = [name.split("/")[:-1] for name in names]
    if not any(folders):
        raise InputError(
            f"{path} has no images in folders. Sort them as domain/class/image, or give a table."
        )
    depth = Counter(map(len, folders)).most_common(1)[0][0]
    for name, parts in zip(names, folders, strict=True):
        if len(parts) != depth:
            raise InputError(
                f"{path}: {name!r} is {len(parts)} folder(s) deep, most images {depth}. "
                "Move it into a class folder, or into one named 'unlabelled'."
            )
    if label is None:
        wrappers = next((i for i in range(depth) if len({parts[i] for parts in folders}) > 1), depth - 1)
        if depth - wrappers > 2 or (domain is not None and domain is not False):
            raise InputError(
                f"{path} has paths like {names[0]!r}.",
                naming("Give {label=} and {domain=} as levels from 0."),
            )
        label, domain = depth - 1, depth - 2 if depth - wrappers == 2 and domain is None else None
    levels = {
        role: at for role, at in (("label", label), ("domain", domain)) if at is not None and at is not False
    }
    valid = {str(level) for level in levels.values()} & {str(level) for level in range(depth)}
    if len(valid) < len(levels):
        raise InputError(
            naming("In a tree, {label=} and {domain=} are different folder levels,"),
            f"from 0 to {depth - 1}.",
        )
    columns = {"id": names} | {role: [parts[int(at)] for parts in folders] for role, at in levels.items()}
    example = " and ".join(f"the {role} {columns[role][0]!r}" for role in levels)
    return Table(
        pd.DataFrame(columns, dtype=object),
        path.absolute().name,
        np.array(names, dtype=object),
        tuple(columns),
        unit="file",
        notes=(f"From the folders: {names[0]!r} has {example}.",),
    )
