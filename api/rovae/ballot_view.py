"""What a voter sees of a ballot, and which clicks count."""

import hashlib
import html
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic

import ipywidgets
import numpy as np

from unbraid.analysis.report import thumbnail
from unbraid.data.errors import InputError
from unbraid.data.items import Items, read_items
from unbraid.data.preprocessing import Preprocessor
from unbraid.data.texts import text_column, texts_of

DOUBLE_CLICK = 0.5
"""Seconds after a pair appears in which a click was meant for the pair before."""

_SIDE = 320  # the most that an item gets, in pixels
_LINE_HEIGHT, _LINE_LENGTH, _PADDING = 20, 30, 12  # of a text, in pixels, characters and pixels


class BallotView:
    """A question, two items, buttons and a status. The rows above the status never change their height.

    A click reaches Python late, and does not say what was on the screen. So each pair has buttons of its
    own, and only those of the present pair count.

    Args:
        answers: The outcomes, each of which gets a button.
        on_answer, on_undo: What the buttons do. Their errors appear in the status.
    """

    def __init__(
        self,
        question: str,
        annotator: str,
        answers: Sequence[str],
        on_answer: Callable[[str], None],
        on_undo: Callable[[], None],
    ) -> None:
        self._actions: dict[str, Callable[[], None]] = {
            answer.capitalize(): partial(on_answer, answer) for answer in answers
        }
        self._actions["Undo"] = on_undo
        self._live: list[ipywidgets.Button] = []
        self._earlier: list[ipywidgets.Button] = []
        self._shown_at = 0.0
        self._news = ""

        half = {"width": "50%", "padding": "0 8px", "margin": "0"}
        self._sides = [ipywidgets.HTML(layout=half) for _ in range(2)]
        self._answers = ipywidgets.HBox(layout={"justify_content": "space-around", "height": "40px"})
        self._undo = ipywidgets.HBox(layout={"height": "40px"})
        self._name = ipywidgets.Text(annotator, description="Your name")
        self._status = ipywidgets.HTML(layout={"min_height": "64px"})
        self._looks = {"layout": ipywidgets.Layout(), "style": ipywidgets.ButtonStyle()}
        rows = [
            ipywidgets.HTML(f"<h3 style='text-align: center'>{_as_html(question)}</h3>"),
            ipywidgets.HBox(self._sides),
            self._answers,
            ipywidgets.HBox([self._name, self._undo], layout={"justify_content": "space-between"}),
            self._status,
        ]
        self.widget = ipywidgets.VBox(rows, layout={"max_width": "760px"})

    @property
    def annotator(self) -> str:
        return self._name.value.strip()

    def wait(self, news: str) -> None:
        """Take no clicks until the next pair is shown."""
        for button in self._live:
            button.disabled = True
        self._live = []
        self.say(news)

    def show(self, sides: Sequence[str], can_undo: bool) -> None:
        """Put the HTML of two items on the screen, and then their buttons."""
        for side, content in zip(self._sides, sides, strict=True):
            side.value = content
        for button in self._earlier:  # one pair late, because a click on a closed button logs a warning
            button.close()
        self._earlier = [*self._answers.children, *self._undo.children]
        self._live = [ipywidgets.Button(description=label, **self._looks) for label in self._actions]
        for button in self._live:
            button.on_click(self._clicked)
        *answers, undo = self._live
        undo.disabled = not can_undo
        self._answers.children = answers
        self._undo.children = [undo]
        self._shown_at = monotonic()

    def say(self, news: str, problem: str = "") -> None:
        self._news = news
        lines = f"{_as_html(news)}<br><b>{_as_html(problem)}</b>"
        self._status.value = f"<div role='status' style='line-height: {_LINE_HEIGHT}px'>{lines}</div>"

    def _clicked(self, button: ipywidgets.Button) -> None:
        if button not in self._live or monotonic() - self._shown_at < DOUBLE_CLICK:
            self.say(self._news, "A click came before you could see this pair, and was not counted.")
            return
        try:
            self._actions[button.description]()
        except InputError as error:  # a notebook would hide it in its log
            self.say(self._news, str(error))


class Pictures:
    """Images by position. Files are read again, large and in their own proportions."""

    def __init__(self, items: Items) -> None:
        self._items = items
        self._format = Preprocessor.fit(items).to_dict()

    def html(self, position: int) -> str:
        item = self._items.take([position])
        size = {}
        if item.paths and (sizes := getattr(item, "sizes", None)) is not None:
            item = read_items(item.paths[0])  # at another size, its whole folder would be decoded again
            height, width = np.ceil(sizes[0] * min(2 * _SIDE / sizes[0].max(), 1)).astype(int).tolist()
            size = {"height": height, "width": width}
        image = Preprocessor.from_dict(self._format | size).transform(item)[0]
        image = image[: 3 if len(image) == 3 else 1]  # unless colours, the first channel stands for all
        address = thumbnail(np.moveaxis(image, 0, -1), 2 * _SIDE)
        style = f"display: block; width: 100%; height: {_SIDE}px; object-fit: contain"
        return f"<img src='{address}' style='{style}'>"

    def contents(self) -> list[str]:
        """What tells each image from any other."""
        rows = Preprocessor.from_dict(self._format).transform(self._items)
        return [f"image {hashlib.sha256(rows[k].tobytes()).hexdigest()[:16]}" for k in range(len(rows))]


class Passages:
    """Texts by position, in boxes of one height. A long text scrolls."""

    def __init__(self, items: Items) -> None:
        try:
            self._texts = texts_of(items, text_column(items))
        except InputError:
            raise InputError(
                f"A ballot shows images or one column of texts, which {items.name} is not. "
                "Give a Series of texts by id."
            ) from None
        lines = max(len(text) // _LINE_LENGTH + text.count("\n") + 1 for text in self._texts)
        self._height = min(lines * _LINE_HEIGHT, _SIDE)

    def html(self, position: int) -> str:
        box = f"box-sizing: content-box; height: {self._height}px; padding: {_PADDING}px; overflow-y: auto"
        text = f"white-space: pre-wrap; overflow-wrap: anywhere; line-height: {_LINE_HEIGHT}px"
        return f"<div style='border: 1px solid #999; {box}; {text}'>{_as_html(self._texts[position])}</div>"

    def contents(self) -> list[str]:
        return self._texts


def _as_html(text: str) -> str:
    """Text that stays text. A notebook would set whatever stands between two dollar signs as a formula."""
    return f"<span class='tex2jax_ignore mathjax_ignore'>{html.escape(text)}</span>"
