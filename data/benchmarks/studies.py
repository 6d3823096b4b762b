"""Whole studies: football with its home sides, rankings of translations, and best-worst answers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from unbraid.data.benchmarks.sources import Source, locate

if TYPE_CHECKING:
    from unbraid.data.votes.choices import Choices
    from unbraid.data.votes.comparisons import Comparisons

FOOTBALL = Source(
    "The football results",
    "football.csv",
    ("football.csv.gz",),
    origin="the repository martj42/international_results (results.csv)",
)
WMT13 = Source(
    "The WMT13 rankings",
    "wmt13",
    origin="Sakaguchi et al. 2014 (a folder with sample-fr-en-train.csv and sample-fr-en-test.csv)",
)
RUDDIT = Source("Ruddit", "ruddit.csv", ("ruddit.csv.gz",), origin="the answers of Hada et al. 2021")


def football(first: int, last: int) -> Comparisons:
    """International football matches. A draw is a tie.

    Args:
        first, last: The first and the last year.

    Returns:
        The matches, with the home team on the left, except where the column `neutral` is true.
    """
    from unbraid.data.votes.reader import read_comparisons

    years = {"date": f"{first}..{last}"}
    return read_comparisons(locate(FOOTBALL), left_score="home_score", right_score="away_score", select=years)


def wmt13() -> dict[str, Choices]:
    """Judges' rankings of five of 13 systems that translate French into English (Sakaguchi et al. 2014).

    Returns:
        The rankings of "train" and of "test", with ties.
    """
    from unbraid.data.votes.choice_reader import read_choices

    return {part: read_choices(locate(WMT13) / f"sample-fr-en-{part}.csv") for part in ("train", "test")}


def ruddit() -> Choices:
    """Crowd workers' picks of the most and the least offensive of four comments (Hada et al. 2021).

    Returns:
        The answers, without texts or annotators.
    """
    from unbraid.data.votes.choice_reader import read_choices

    return read_choices(locate(RUDDIT))
