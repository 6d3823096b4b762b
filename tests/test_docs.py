"""The manual's examples run, its links lead somewhere, and its results page is current."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pytest
from PIL import Image

from unbraid.base import drawing
from unbraid.base.estimator import Estimator
from unbraid.cli import main
from unbraid.experiments.results_page import page

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(path, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", path.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture
def few_steps(monkeypatch, tmp_path):
    settings = Estimator._settings
    monkeypatch.setattr(Estimator, "_settings", lambda *args: settings(*args) | {"max_steps": 2})
    monkeypatch.setattr(drawing, "FLOW_STEPS", 6)
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["drawings", "domains"])
def test_the_examples_on_diva_run(name, few_steps):
    names = {}
    exec("\n".join(blocks(ROOT / f"docs/{name}.md", "python")), names)
    assert len(names["diva"].classes_) == 10


@pytest.mark.slow
@pytest.mark.parametrize("name", ["README.md", "docs/trust.md"])
def test_the_python_examples_run(name, few_steps):
    names = {}
    exec("\n".join(blocks(ROOT / name, "python")), names)
    assert len(names["ranker"].trust()) == 3000
    if name == "README.md":
        assert float(names["advantage"]) == pytest.approx(0.5, abs=0.15)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_examples_of_a_study_run(few_steps):
    names = {}
    exec("\n".join(blocks(ROOT / "docs/studies.md", "python")), names)
    assert names["ranker"].separation_ >= 0.9 and names["effects"].loc["home", "low"] > 0


@pytest.mark.slow
def test_stock_nuts_gets_the_posterior_of_the_documented_batch():
    names = {}
    pyro.set_rng_seed(0)
    exec("\n".join(blocks(ROOT / "docs/posterior.md", "python")), names)
    u = names["sampler"].get_samples()["u"]
    spread = (u - u.mean(1, keepdim=True)).std(0).mean().item()
    assert spread == pytest.approx(names["ranker"].scores()["std"].mean(), rel=0.4)


@pytest.mark.slow
def test_the_readmes_commands_run_on_the_files_that_it_describes(toy, few_steps):
    files = np.array([f"{i}.png" for i in range(60)])
    for folder in ("photos", "new_photos"):
        Path(folder).mkdir()
        for name, image in zip(files, toy.images, strict=True):
            Image.fromarray(np.uint8(255 * image)).save(Path(folder, name))
    toy.votes.assign(winner=files[toy.votes["winner"]], loser=files[toy.votes["loser"]]).to_csv(
        "votes.csv", index=False
    )
    labels = np.array(["low", "middle", "high", ""])[toy.some_y]
    pd.DataFrame({"file": files, "label": labels, "domain": toy.domains}).to_csv("labels.csv", index=False)
    for command in blocks(ROOT / "README.md", "sh")[1].splitlines():
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(command)[1:])
        assert not ended.value.code, command
    assert len(pd.read_csv("scores.csv")) == len(pd.read_csv("classes/predictions.csv")) == 60
    assert Path("ranking/report.html").exists()


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files_and_headings(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text(encoding="utf-8")):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_results_page_is_made_from_the_recorded_results():
    assert (ROOT / "docs/results.md").read_text(encoding="utf-8") == page(), "Run make results."


@pytest.mark.slow
def test_a_notebooks_page_links_its_file(tmp_path):
    pytest.importorskip("myst_nb")
    from sphinx.cmd.build import build_main

    notebook = min(ROOT.glob("notebooks/*.ipynb"))
    (tmp_path / "notebooks").mkdir()
    shutil.copy(notebook, tmp_path / "notebooks")
    name, site = f"notebooks/{notebook.stem}", tmp_path / "build" / "site"
    assert (
        build_main(["-Q", "-c", str(ROOT / "docs"), "-D", f"root_doc={name}", str(tmp_path), str(site)]) == 0
    )
    (link,) = re.findall(r'download="" href="([^"]*)"', (site / f"{name}.html").read_text(encoding="utf-8"))
    assert (site / "notebooks" / link).read_bytes() == notebook.read_bytes()
