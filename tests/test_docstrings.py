"""Everything public has a docstring, and the examples in docstrings run and give what they show."""

import doctest
import importlib
import inspect
from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import release_survey as survey

import unbraid

ROOT = Path(__file__).parent.parent
FOLDERS = ["analysis", "api", "data", "guides", "inference", "models", "networks"]
WITH_EXAMPLES = [
    path.relative_to(ROOT).as_posix()
    for folder in FOLDERS
    for path in sorted((ROOT / folder).rglob("*.py"))
    if ">>>" in path.read_text(encoding="utf-8")
]


def is_documented(thing):
    """A method may inherit its docstring. So a module's `forward` may leave the telling to its class."""
    if inspect.isclass(thing):
        return bool(thing.__doc__) and not thing.__doc__.startswith(f"{thing.__name__}(")  # a dataclass's
    if inspect.isroutine(thing) or isinstance(thing, property):
        return bool(inspect.getdoc(thing))
    return True


def test_every_public_class_method_and_function_has_a_docstring():
    assert not is_documented(lambda: None) and not is_documented(make_dataclass("Bare", []))
    missing = [path for path in survey.public_names() if not is_documented(survey.find(path))]
    assert missing == []


@pytest.mark.parametrize("path", WITH_EXAMPLES)
def test_the_examples_run(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = path.removeprefix("api/").removesuffix(".py").replace("/", ".")
    result = doctest.testmod(
        importlib.import_module(f"unbraid.{name}".removesuffix(".__init__")),
        extraglobs={"unbraid": unbraid, "np": np, "pd": pd},
        verbose=False,
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
    )
    assert result.attempted and not result.failed
