"""The course runs, its students' copy holds no solution, and the stored notebooks read well unrun."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")
nbclient = pytest.importorskip("nbclient")
pytest.importorskip("nbconvert")

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def tagged(notebook, *tags):
    return [cell for cell in notebook.cells if set(tags) & set(cell.metadata.get("tags", ()))]


def errors(cell):
    return [output.ename for output in cell.outputs if output.output_type == "error"]


@pytest.fixture(scope="module")
def students_copy(tmp_path_factory):
    if shutil.which("make") is None:
        pytest.skip("needs make")
    folder = tmp_path_factory.mktemp("students")
    settings = [f"BIN={Path(sys.executable).parent}", f"STUDENTS={folder}"]
    subprocess.run(["make", "--assume-old=install", "students", *settings], cwd=ROOT, check=True)
    return folder


def test_the_course_is_complete():
    assert [int(path.name[:2]) for path in NOTEBOOKS] == list(range(1, 12))


@pytest.mark.slow
@each_notebook
def test_the_students_copy_holds_no_solution(path, students_copy):
    full = nbformat.read(path, as_version=4)
    copy = nbformat.read(students_copy / path.name, as_version=4)
    solutions = tagged(full, "solution")
    assert [cell.source for cell in copy.cells] == [c.source for c in full.cells if c not in solutions]
    assert not any(cell.outputs for cell in code_cells(copy))
    assert not any(re.search("# Solution|What the result shows", cell.source) for cell in copy.cells)


@pytest.mark.slow
@each_notebook
def test_a_notebook_runs_and_its_checks_fail_until_it_is_solved(path, students_copy, tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_NOTEBOOK_STEPS", "6")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("UNBRAID_DATA", raising=False)
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel draws inline, as it does for a reader
    notebook = nbformat.read(students_copy / path.name, as_version=4)
    unsolved = tagged(notebook, "check")
    notebook.cells += tagged(nbformat.read(path, as_version=4), "solution", "check")
    for number, cell in enumerate(notebook.cells):
        cell.id = str(number)
    for cell in unsolved:
        cell.metadata.tags.append("raises-exception")  # an error in any other cell fails the test
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    assert [errors(cell) for cell in unsolved] == [["NotImplementedError"]] * len(unsolved)


@each_notebook
def test_a_notebook_can_be_taught(path):
    notebook = nbformat.read(path, as_version=4)
    assert re.findall(r"^- \*\*(\w+)", notebook.cells[0].source, re.MULTILINE) == ["Aims", "Assumes", "Time"]
    assert "%pip install" in code_cells(notebook)[0].source
    roles = [cell.metadata.tags[0] for cell in code_cells(notebook) if cell.metadata.get("tags")]
    assert roles in (["exercise", "solution", "check"] * 2, ["exercise", "solution", "check"] * 3)


@each_notebook
def test_a_stored_notebook_was_run_from_top_to_bottom(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"] == []
    assert all(cell.outputs for cell in tagged(notebook, "check"))

    for call, kind in (("source(", "text/markdown"), ("plates(", "image/png")):
        shown = [cell.outputs[-1].data for cell in cells if cell.source.splitlines()[-1].startswith(call)]
        assert all(kind in data for data in shown)


@pytest.mark.parametrize("name", ["01-vae-in-pyro", "03-rovae", "07-diva"])
def test_a_model_is_built_in_plain_pyro_before_it_is_checked_against_the_library(name):
    code = "\n".join(
        cell.source for cell in code_cells(nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4))
    )
    by_hand, with_library = re.split(r"unbraid\.(?:ROVAE|DIVA)\(|inference\.Objective\(", code, maxsplit=1)
    assert "SVI(" in by_hand
    assert "nn.Linear(" in by_hand
    assert "assert_allclose(" in with_library


@each_notebook
def test_a_stored_notebook_is_small_and_portable(path):
    text = path.read_text(encoding="utf-8")
    assert len(text) < 600_000
    assert "jupyter.widget" not in text
    assert re.findall(r"""[\s"'(](?:/(?:home|Users|root|tmp|var|work)/|[A-Z]:\\\\)\S*""", text) == []
    links = re.findall(r"\]\(([\w./-]+\.(?:md|ipynb))\)", text)
    assert [link for link in links if not (path.parent / link).exists()] == []


@pytest.mark.slow
def test_the_examples_of_the_extending_page_run_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    names = {"__name__": "extending"}
    for number, block in enumerate(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE), 1):
        exec(compile(block, f"extending.md, example {number}", "exec"), names)
    assert (names["student"].model_.prior_v.log_df != 1).all()
    assert names["ink"].shape == (len(names["X"]),)
    assert names["losses"][-1] < names["losses"][0]
