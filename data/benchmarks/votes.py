"""Sets that come with their own votes or choices."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.data.benchmarks.sets import AgePairs, GradedVotes, Reviews
from unbraid.data.benchmarks.sources import locate, named_images
from unbraid.data.errors import InputError
from unbraid.data.files import Files, read_bytes
from unbraid.data.votes.choice_reader import read_choices
from unbraid.data.votes.reader import read_comparisons
from unbraid.data.votes.sets import Choices, Comparisons


def fgnet(size: int = 64) -> AgePairs:
    """FG-NET's faces with the pairs of Xu et al. 2019. The older face wins.

    The 15,000 training `votes` on 524 faces are simulated, and 20% are flipped. The `validation` and `test`
    pairs are clean. Both cover the other 478 faces, so they are not independent of each other.
    """
    lists = ("train_unvoted_age.txt", "val_age.txt", "test_age.txt")
    path = locate("fgnet.zip", "fgnet", origin=f"FG-NET (the images) and Xu et al. 2019 ({', '.join(lists)})")
    faces = named_images(path, r"(?P<id>\d{3}A(?P<age>\d+)[a-z]?\.jpg)", size)
    columns: dict = {"left": 0, "right": 1, "outcome": 2, "count": 4, "left_wins": -1, "right_wins": 1}
    votes = [read_comparisons(_find(path, name), header=False, match_case=False, **columns) for name in lists]
    ids = list(np.char.upper(faces["id"]))
    pairs = [replace(part, ids=list(np.char.upper(part.ids))).on_items(ids).pairs for part in votes]
    return AgePairs(faces["x"], faces["id"], faces["age"].astype(float), *pairs)


def readability() -> GradedVotes:
    """Crowd workers' votes on which of two passages is harder to read (Chen et al. 2013). Ids are strings."""
    origin = "the data of Chen et al. 2013 (a folder with all_pair.txt and doc_info.txt)"
    path = locate("readability", "readability.zip", origin=origin)
    votes = read_comparisons(_find(path, "all_pair.txt"), header=False, annotator=0, winner=1, loser=2)
    file = _find(path, "doc_info.txt")
    try:
        ids, grades = np.loadtxt(read_bytes(file).splitlines(), dtype=int, ndmin=2).T
    except ValueError as error:
        raise InputError(f"{file} must hold a passage and its grade on each line. Replace it.") from error
    by_id = pd.Series(grades, pd.Index(ids.astype(str), name="id"), name="grade")
    return GradedVotes(votes.to_frame().drop(columns="tie"), by_id)


def reviews() -> Reviews:
    """Film reviews with crowd workers' votes (Carlson and Montgomery 2017). The stars are never a feature."""
    origin = "the data of Carlson and Montgomery 2017 (a folder with texts.csv, votes.csv and stars.csv)"
    folder = locate("reviews", origin=origin)
    texts = pd.read_csv(folder / "texts.csv", index_col=0).iloc[:, 0]
    stars = pd.read_csv(folder / "stars.csv", index_col=0).iloc[:, 0]
    return Reviews(texts, pd.read_csv(folder / "votes.csv"), stars)


def llmfao() -> Comparisons:
    """Crowd workers' votes between language models, with ties and sides (Ustalov 2023)."""
    path = locate("llmfao.csv", origin="the crowd comparisons of Ustalov 2023")
    return read_comparisons(path, left="left", right="right", outcome="winner", annotator="worker")


def football(first: int, last: int) -> Comparisons:
    """International football matches. A draw is a tie.

    Args:
        first, last: The first and the last year.

    Returns:
        The matches, with the home team on the left, except where the column `neutral` is true.
    """
    origin = "the repository martj42/international_results (results.csv)"
    path = locate("football.csv", "football.csv.gz", origin=origin)
    years = {"date": f"{first}..{last}"}
    return read_comparisons(path, left_score="home_score", right_score="away_score", select=years)


def wmt13() -> dict[str, Choices]:
    """Judges' rankings of five of 13 systems that translate French into English (Sakaguchi et al. 2014).

    Returns:
        The rankings of "train" and of "test", with ties.
    """
    origin = "Sakaguchi et al. 2014 (a folder with sample-fr-en-train.csv and sample-fr-en-test.csv)"
    folder = locate("wmt13", origin=origin)
    return {part: read_choices(folder / f"sample-fr-en-{part}.csv") for part in ("train", "test")}


def ruddit() -> Choices:
    """Crowd workers' picks of the most and the least offensive of four comments (Hada et al. 2021).

    Returns:
        The answers, without texts or annotators.
    """
    return read_choices(locate("ruddit.csv", "ruddit.csv.gz", origin="the answers of Hada et al. 2021"))


def _find(path: Path, name: str) -> Path:
    """The file called `name`, at any depth of a folder or zip."""
    with Files(path) as files:
        for candidate in files.names:
            if Path(candidate).name == name:
                return files.root / candidate
    raise InputError(f"{path} holds no {name}. Keep the official names and layout.")
