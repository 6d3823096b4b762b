"""What a release promises, gathered in a way that works on that release and on later code.

Run as a script under a release, it writes that release's fixtures to the folder that it is given.
"""

import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import numpy as np
import typer

import unbraid
from unbraid.cli.commands import app

MODULES = ["", ".analysis", ".data", ".data.benchmarks", ".data.noise", ".display", ".guides", ".inference"]
MODULES += [".models", ".networks"]
ALSO = ["unbraid.experiments.rovae:clinical_protocol", "unbraid.experiments.speed:run"]
ALSO += ["unbraid.experiments.diva.baselines:PlainClassifier"]


def find(path):
    module, _, names = path.partition(":")
    found = importlib.import_module(module)
    for name in names.split("."):
        found = getattr(found, name)
    return found


def public_names():
    paths = list(ALSO)
    for module in (importlib.import_module(f"unbraid{name}") for name in MODULES):
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", "") == module.__name__]
        paths += [f"{module.__name__}:{name}" for name in getattr(module, "__all__", own) if name[0] != "_"]
    for path in paths:
        yield path
        ours = [kind for kind in getattr(find(path), "__mro__", ()) if kind.__module__.startswith("unbraid")]
        names = {name for kind in ours for name in vars(kind) if name[0] != "_"}
        methods = [
            n for n in names if inspect.isroutine(m := getattr(find(path), n)) or isinstance(m, property)
        ]
        yield from (f"{path}.{name}" for name in sorted(methods) if not name.endswith("_request"))


def parameters(thing):
    """As in a signature, with "*" before the keyword-only ones and "=" after the optional ones."""
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return []
    named = [p for p in found if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    return ["*" * (p.kind == p.KEYWORD_ONLY) + p.name + "=" * (p.default is not p.empty) for p in named]


def flags(command=None, name="unbraid"):
    command = command or typer.main.get_command(app)
    found = {name: [flag for p in command.params for flag in (*p.opts, *p.secondary_opts) if flag[0] == "-"]}
    for word, inner in getattr(command, "commands", {}).items():
        found |= flags(inner, f"{name} {word}")
    return found


FITS = ["gaussian", "none", "mixture", "table", "featureless", "domains", "diva", "diva-table", "paper-mnist"]


def short_fit(case, **paper):
    """The losses and predictions of five steps on the papers' own objectives."""
    random = np.random.default_rng(0)
    side = 28 if case == "paper-mnist" else 8
    X = random.random((24, 3) if "table" in case else (24, side, side))
    first, domains = random.integers(24, size=200), np.arange(24) % 2
    pairs = np.column_stack([first, (first + random.integers(1, 24, size=200)) % 24])
    settings = {"max_steps": 5, "augment": False, "random_state": 0, "progress": False, "device": "cpu"}
    if case in FITS[6:]:
        size = {"architecture": case, "batch_size": 2, "max_steps": 2} if side == 28 else {"batch_size": 12}
        fitted = unbraid.DIVA(**settings | size | paper).fit(X, np.arange(24) % 3 - 1, domains)
        predictions = fitted.predict_proba(X)[:, 0]
    else:
        X, trust = None if case == "featureless" else X, case if case in FITS[:3] else "gaussian"
        fitted = unbraid.ROVAE(trust=trust, **settings | (paper or {"beta_w": 1.0}))
        predictions = fitted.fit(X, pairs, domains if case == "domains" else None).predict(X)
    return {"history": fitted.history_.to_dict("list"), "predictions": list(map(float, predictions))}


def shown_names(root):
    """The public names that the README, the guides and the notebooks under `root` have as code."""
    pages = [root / "README.md", *root.glob("docs/*.md")]
    code = [span for page in pages for span in re.findall(r"`[^`]+`", page.read_text(encoding="utf-8"))]
    for notebook in root.glob("notebooks/*.ipynb"):
        cells = json.loads(notebook.read_text(encoding="utf-8"))["cells"]
        code += ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    words = set(re.findall(r"\w+", " ".join(code)))
    return [path for path in public_names() if words.issuperset(path.partition(":")[2].split("."))]


if __name__ == "__main__":
    interface = {path: " ".join(parameters(find(path))) for path in shown_names(Path(__file__).parents[1])}
    commands = {command: " ".join(found) for command, found in flags().items()}
    for name, content in (
        ("names", interface),
        ("flags", commands),
        ("fits", {c: short_fit(c, objective="paper") for c in FITS}),
    ):
        lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        Path(sys.argv[1], f"{name}.json").write_text(f"{{\n{lines}\n}}\n")
