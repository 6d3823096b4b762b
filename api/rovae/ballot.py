"""Collecting votes in a notebook."""

import html
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from unbraid.analysis.report import thumbnail
from unbraid.base import arguments
from unbraid.base.types import Folder, ItemsLike, RandomState
from unbraid.data.errors import InputError
from unbraid.data.items import Items, as_items
from unbraid.data.preprocessing import Preprocessor
from unbraid.data.tables.writing import append_row, start_csv
from unbraid.data.texts import text_column, texts_of
from unbraid.inference.ranking.suggestions import count_pairs
from unbraid.rovae.estimator import ROVAE
from unbraid.rovae.study import groups_of

if TYPE_CHECKING:
    import ipywidgets

_COLUMNS = ("left", "right", "outcome", "annotator")
_PAIRS_PER_FIT = 10
_SIDE = 320  # of a picture, in pixels


class Ballot:
    """Shows two images or texts in a notebook, appends the answer to a file, and asks about the next pair.

    The pairs come from `ROVAE.suggest`, fitted after every ten answers on all votes in the file. Several
    people may vote into one file, and a ballot on an existing file goes on from its votes.
    It needs ipywidgets, which `pip install 'unbraid[notebooks]'` brings.

    Args:
        X: Images in any form that `fit` takes, or texts: a list, a Series by id, or a table with one column
            of them.
        file: A CSV file of votes, with the columns `left`, `right`, `outcome` and `annotator`.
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
        import ipywidgets

        items = as_items(X)
        self._ids = items.ids
        self._view = _Pictures(items) if items.kind == "images" else _Texts(items)
        self._groups = np.zeros(len(items), int) if within is None else groups_of(within, items.ids, "within")
        if not count_pairs(self._groups):
            raise InputError("A ballot needs two items that can be compared. Give more, or larger groups.")
        self._random = np.random.default_rng(arguments.seed_from(random_state))
        self._file = Path(file).expanduser().absolute()
        self._has_votes = start_csv(_COLUMNS, self._file)
        self._queue: list[tuple[str, str]] = []
        self._answers = 0

        self._name = ipywidgets.Text(str(annotator), description="Your name")
        self._status = ipywidgets.HTML()
        self._sides = [ipywidgets.HTML(layout={"width": "50%", "padding": "0 8px"}) for _ in range(2)]
        self._buttons = {
            outcome: ipywidgets.Button(description=outcome.capitalize())
            for outcome in (("left", "tie", "right") if ties else ("left", "right"))
        }
        for button in self._buttons.values():
            button.on_click(self._clicked)
        rows = [
            ipywidgets.HTML(f"<h3 style='text-align: center'>{_as_html(question)}</h3>"),
            ipywidgets.HBox(self._sides),
            ipywidgets.HBox(list(self._buttons.values()), layout={"justify_content": "space-around"}),
            ipywidgets.HBox([self._name, self._status]),
        ]
        self.widget = ipywidgets.VBox(rows, layout={"max_width": "760px"})
        self._show_next()

    def vote(self, outcome: str) -> None:
        """Record an answer on `pair`, and show the next one.

        Args:
            outcome: "left" or "right" for the winner, or "tie" if the ballot offers it.
        """
        arguments.one_of("outcome", outcome, self._buttons)
        if not self._name.value.strip():
            raise InputError("The vote was not saved. Fill in your name.")
        append_row([*self.pair, outcome, self._name.value.strip()], self._file)
        self._has_votes = True
        self._answers += 1
        self._status.value = f"{self._answers:,} saved to {_as_html(self._file.name)}"
        self._show_next()

    def _clicked(self, button: "ipywidgets.Button") -> None:
        try:
            self.vote(button.description.lower())
        except (InputError, OSError) as error:  # a notebook would hide it in its log
            self._status.value = f"<b>{_as_html(str(error))}</b>"

    def _show_next(self) -> None:
        self._queue = self._queue or self._suggested()
        self.pair = self._queue.pop(0)
        for side, item in zip(self._sides, self.pair, strict=True):
            side.value = self._view(self._ids.index(item))

    def _suggested(self) -> list[tuple[str, str]]:
        ranker = ROVAE(trust="mixture", device="cpu", random_state=0, progress=False)
        with warnings.catch_warnings(action="ignore"):  # the first votes are always too few
            ranker.fit(None, self._file if self._has_votes else None, items=self._ids)
        n = min(_PAIRS_PER_FIT, count_pairs(self._groups))
        pairs = ranker.suggest(n, within=self._groups, random_state=int(self._random.integers(2**31)))
        return list(zip(pairs["left"], pairs["right"], strict=True))

    def _repr_mimebundle_(self, **options: object) -> dict:
        plain = f"A ballot on {len(self._ids):,} items. Run this cell in a notebook to vote."
        return self.widget._repr_mimebundle_(**options) | {"text/plain": plain}


class _Pictures:
    """An image's HTML by its position. Files are read again, large and in their own proportions."""

    def __init__(self, items: Items) -> None:
        self.items = items
        self.format = Preprocessor.fit(items).to_dict()

    def __call__(self, position: int) -> str:
        item = self.items.take([position])
        size = {}
        if (sizes := getattr(item, "sizes", None)) is not None:
            height, width = np.ceil(sizes[0] * min(2 * _SIDE / sizes[0].max(), 1)).astype(int).tolist()
            size = {"height": height, "width": width}
        image = Preprocessor.from_dict(self.format | size).transform(item)[0]
        image = image[: 3 if len(image) == 3 else 1]  # unless colours, the first channel stands for all
        address = thumbnail(np.moveaxis(image, 0, -1), 2 * _SIDE)
        return f"<img src='{address}' style='width: 100%; height: {_SIDE}px; object-fit: contain'>"


class _Texts:
    """A text's HTML by its position."""

    def __init__(self, items: Items) -> None:
        try:
            self.texts = texts_of(items, text_column(items))
        except InputError:
            raise InputError(
                f"A ballot shows images or one column of texts, which {items.name} is not. "
                "Give a Series of texts by id."
            ) from None

    def __call__(self, position: int) -> str:
        style = "white-space: pre-wrap; overflow-wrap: anywhere; line-height: 1.4; padding: 12px"
        return f"<div style='{style}; border: 1px solid #999'>{_as_html(self.texts[position])}</div>"


def _as_html(text: str) -> str:
    """Text that stays text. A notebook would set whatever stands between two dollar signs as a formula."""
    return f"<span class='tex2jax_ignore mathjax_ignore'>{html.escape(text)}</span>"
