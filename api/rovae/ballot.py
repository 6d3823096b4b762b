"""Collecting votes in a notebook."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unbraid.base import arguments
from unbraid.base.types import Folder, ItemsLike, RandomState
from unbraid.data.errors import InputError, listed
from unbraid.data.items import as_items
from unbraid.data.votes.sets import Comparisons
from unbraid.inference.ranking.suggestions import count_pairs, next_pairs
from unbraid.rovae.ballot_file import BallotFile, Vote
from unbraid.rovae.estimator import ROVAE
from unbraid.rovae.study import groups_of

if TYPE_CHECKING:
    import ipywidgets

_PAIRS_PER_FIT = 10


class Ballot:
    """Shows two images or texts in a notebook, appends the answer to a file, and asks about the next pair.

    The pairs come from `ROVAE.suggest`, fitted after every ten answers on all votes in the file. Several
    people may vote into one file, and a ballot on an existing file goes on from its votes. A click in a
    pair's first half second is taken for part of a double click, and does not count.
    It needs ipywidgets, which `pip install 'unbraid[notebooks]'` brings.

    Args:
        X: Images in any form that `fit` takes, or texts: a list, a Series by id, or a table with one column
            of them.
        file: A CSV file of votes, with the columns `left`, `right`, `outcome` and `annotator`. If the items
            are known only by position, as in a list, `NAME.items.json` beside it records what they were,
            and the list may then only grow at its end.
        annotator: Who votes. The ballot has a field to change it.
        question: What the voter is asked.
        ties: Whether to offer a tie.
        within: Each item's group, as for `suggest`.
        random_state: The seed of the pairs and of their sides.

    Example:
        >>> ballot = unbraid.Ballot(["Tea", "Coffee", "Cocoa"], "votes.csv", annotator="me")
        >>> ballot.vote("left")  # what a click does
        >>> len(unbraid.data.read_comparisons("votes.csv"))
        1
    """

    pair: tuple[str, str]
    """The ids of the items that are shown, left and right."""
    widget: "ipywidgets.VBox"
    """The view, which a notebook shows in the ballot's place."""

    def __init__(
        self,
        X: ItemsLike,
        file: Folder,
        annotator: str = "anonymous",
        *,
        question: str = "Which is better?",
        ties: bool = False,
        within: object = None,
        random_state: RandomState = None,
    ) -> None:
        from unbraid.rovae.ballot_view import BallotView, Passages, Pictures  # it needs ipywidgets

        items = as_items(X)
        self._ids = items.ids
        self._items = Pictures(items) if items.kind == "images" else Passages(items)
        self._groups = np.zeros(len(items), int) if within is None else groups_of(within, items.ids, "within")
        if not count_pairs(self._groups):
            raise InputError("A ballot needs two items that can be compared. Give more, or larger groups.")
        self._random = np.random.default_rng(arguments.seed_from(random_state))
        self._outcomes = ("left", "tie", "right") if ties else ("left", "right")

        contents: dict[str, str] = {}
        if items.ids == [str(position) for position in range(len(items))]:
            contents = dict(zip(items.ids, self._items.contents(), strict=True))
        self._file = BallotFile(Path(file), items.ids, contents)
        self._cast: list[Vote] = []
        self._queue: list[tuple[str, str]] = []
        self._fit_failure = ""

        self._view = BallotView(question, str(annotator), self._outcomes, self.vote, self.undo)
        self.widget = self._view.widget
        self._show_next("")

    def vote(self, outcome: str) -> None:
        """Record an answer on `pair`, and show the next one.

        Args:
            outcome: "left" or "right" for the winner, or "tie" if the ballot offers it.
        """
        arguments.one_of("outcome", outcome, self._outcomes)
        vote = Vote(*self.pair, outcome, self._view.annotator)
        try:
            if not vote.annotator:
                raise InputError("Fill in your name.")
            self._file.add(vote)
        except (InputError, OSError) as error:
            self._view.say(self._status(""))
            raise InputError("The vote was not saved.", error) from error
        self._cast.append(vote)
        self._show_next(f"Your vote ({outcome}) was saved.")

    def undo(self) -> None:
        """Take this ballot's last answer out of the file, and show its pair again."""
        if not self._cast:
            raise InputError("This ballot has no vote to take back.")
        vote = self._cast[-1]
        try:
            found = self._file.remove(vote)
        except (InputError, OSError) as error:
            self._view.say(self._status(""))
            raise InputError("The vote was not taken back.", error) from error
        self._cast.pop()
        if not found:
            self._queue.insert(0, self.pair)
            self._show_next("Your vote has since been changed in the file, so nothing was taken back.")
            return
        self._queue[:0] = [(vote.left, vote.right), self.pair]
        self._show_next(f"Your vote ({vote.outcome}) on this pair was taken back.")

    def _status(self, news: str) -> str:
        votes = "vote" if self._file.count == 1 else "votes"
        status = f"{news} {self._file.path.name} holds {self._file.count:,} {votes}.".strip()
        if self._file.strangers:
            status += f" Those on unknown ids ({listed(self._file.strangers, 2)}) do not guide the pairs."
        return status

    def _show_next(self, news: str) -> None:
        self._view.wait(self._status(news))
        if not self._queue:
            self._view.wait(self._status(news) + " Please wait while the next pairs are chosen…")
            self._refill()
        self.pair = self._queue.pop(0)
        sides = [self._items.html(self._ids.index(item)) for item in self.pair]
        self._view.say(self._status(news), self._fit_failure)
        self._view.show(sides, can_undo=bool(self._cast))

    def _refill(self) -> None:
        """Choose the next pairs: by a fit if there are votes and it succeeds, and otherwise at random."""
        n = min(_PAIRS_PER_FIT, count_pairs(self._groups))
        self._fit_failure = ""
        try:
            if (votes := self._file.votes()) is not None:
                self._queue = self._suggested(votes, n)
        except Exception as error:  # voting goes on, whatever the cause
            self._fit_failure = f"The pairs are random for now, because the votes cannot be fitted: {error}"
        if not self._queue:
            alike = np.ones(len(self._ids))
            pairs = next_pairs(alike, alike, np.zeros((0, 2), int), n, self._random, self._groups)
            self._queue = [(self._ids[left], self._ids[right]) for left, right in pairs]

    def _suggested(self, votes: Comparisons, n: int) -> list[tuple[str, str]]:
        ranker = ROVAE(device="cpu", random_state=0, progress=False)
        with warnings.catch_warnings(action="ignore"):  # the first votes are always too few
            ranker.fit(None, votes, items=self._ids)
        pairs = ranker.suggest(n, within=self._groups, random_state=int(self._random.integers(2**31)))
        return list(zip(pairs["left"], pairs["right"], strict=True))

    def _repr_mimebundle_(self, **options: object) -> dict:
        """Written out, because the widgets of ipywidgets 7 have no such method."""
        view = {"model_id": self.widget.model_id, "version_major": 2, "version_minor": 0}
        plain = f"A ballot on {len(self._ids):,} items. Run this cell in a notebook to vote."
        return {"application/vnd.jupyter.widget-view+json": view, "text/plain": plain}
