"""Each folder imports only what its job allows, and each module keeps to what the others make public."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "data": [],
    "networks": [],
    "models": ["networks"],
    "guides": ["networks", "models"],
    "inference": [],
    "inference/ranking": ["inference", "data", "networks", "models", "guides"],
    "inference/sites": ["inference", "data", "networks", "models", "guides"],
    "analysis": [],
}


def imports(folder):
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_follow_the_layers(folder):
    allowed = tuple(f"unbraid.{name}." for name in [folder, *MAY_IMPORT[folder], "data.errors", "data.files"])
    below = [ROOT / other for other in MAY_IMPORT if other.startswith(f"{folder}/")]
    found = [(path, name) for path, name in imports(folder) if not any(map(path.is_relative_to, below))]
    ours = [(path.name, name) for path, name in found if name.split(".")[0] == "unbraid"]
    assert ours
    assert [(file, name) for file, name in ours if not f"{name}.".startswith(allowed)] == []


def test_networks_know_nothing_of_pyro():
    assert [name for _, name in imports("networks") if name.startswith("pyro")] == []


def test_only_the_command_line_reaches_the_experiments():
    assert {path.parent.name for path, name in imports("api") if name.startswith("unbraid.experiments")} <= {
        "cli"
    }


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["unbraid", *parts[parts[0] == "api" :]]).removesuffix(".__init__")


FOLDERS = [*MAY_IMPORT, "api", "experiments"]
SOURCES = {path: path.read_text(encoding="utf-8") for f in FOLDERS for path in (ROOT / f).rglob("*.py")}


def test_there_is_no_import_cycle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    needs = {module_name(path): set() for path in SOURCES}
    for path, name in (found for folder in FOLDERS for found in imports(folder)):
        needs[module_name(path)] |= {name if name in needs else name.rpartition(".")[0]} & needs.keys()
    assert "unbraid.inference.svi.objective" in needs["unbraid.inference.svi.loop"]
    graphlib.TopologicalSorter(needs).prepare()


def foreign_private_names(source):
    """The `_names` that a module imports, or reads from an object other than itself without defining them."""
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    inner = [node for node in attributes if ast.unparse(node.value) in ("self", "cls", "super()")]
    own |= {node.attr for node in inner if isinstance(node.ctx, ast.Store)}
    used = [node.attr for node in attributes if node not in inner and node.attr not in own]
    used += [alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names]
    return [name for name in used if re.match("_(?!_|(fields|replace|asdict)$)", name)]  # but a named tuple's


def test_no_module_uses_anothers_private_members():
    assert foreign_private_names("from a import _b; c._d; self._e; _f = g._f") == ["_d", "_b"]
    found = {module_name(path): foreign_private_names(source) for path, source in SOURCES.items()}
    assert {module: names for module, names in found.items() if names} == {}


def privates_through_self(source):
    """The `_names` that a module reads from `self`, and those that it defines."""
    nodes = list(ast.walk(ast.parse(source)))
    inner = [n for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) in ("self", "cls")]
    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    defined |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    defined |= {node.attr for node in inner if isinstance(node.ctx, ast.Store)}
    return {node.attr for node in inner if re.match("_(?!_)", node.attr)} - defined, defined


def test_private_members_cross_files_only_from_the_base_of_all_estimators():
    """Mixins that share private members are one class in several files."""
    assert privates_through_self("self._a = self._b + self._a + self.c")[0] == {"_b"}
    of_base = {"_validate_args", "_validate_sample"}  # PyTorch's
    of_base |= privates_through_self(SOURCES[ROOT / "api/base/estimator.py"])[1]
    found = {module_name(path): privates_through_self(text)[0] - of_base for path, text in SOURCES.items()}
    assert {module: names for module, names in found.items() if names} == {}


def test_no_line_is_exempt_from_the_formatter():
    assert [module_name(path) for path, source in SOURCES.items() if "# fmt:" in source] == []


def test_any_is_rare():
    nodes = (node for source in SOURCES.values() for node in ast.walk(ast.parse(source)))
    uses = sum(isinstance(node, ast.Name) and node.id == "Any" for node in nodes)
    assert 1000 * uses / sum(source.count("\n") for source in SOURCES.values()) < 5


def test_every_package_is_listed_for_installation():
    listed = (ROOT / "setup.cfg").read_text(encoding="utf-8").split()
    assert [p for p in SOURCES if p.name == "__init__.py" and module_name(p) not in listed] == []
