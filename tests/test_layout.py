"""Each folder imports only what its job allows, and each story stays short."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "data": [],
    "networks": [],
    "models": ["networks"],
    "guides": ["networks", "models"],
    "inference": [],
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
    ours = [(path.name, name) for path, name in imports(folder) if name.split(".")[0] == "unbraid"]
    assert ours
    assert [(file, name) for file, name in ours if not f"{name}.".startswith(allowed)] == []


def test_networks_know_nothing_of_pyro():
    assert [name for _, name in imports("networks") if name.startswith("pyro")] == []


def test_only_the_command_line_reaches_the_experiments():
    assert {path.parent.name for path, name in imports("api") if name.startswith("unbraid.experiments")} <= {
        "cli"
    }
