import base64
import html
import io
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from cli_support import skip_drawing
from PIL import Image

from unbraid.analysis.report import About, percent
from unbraid.analysis.report_diva import Classification, accuracy, diva_report
from unbraid.analysis.report_rovae import Check, Ranking, rovae_report

MARKUP = '"><script>$\\oops{$ {{ 7 * 7 }} 猫</script>'
ABOUT = About(
    MARKUP, [MARKUP], [f"Beware of {MARKUP}"], {"backbone": MARKUP}, pd.DataFrame({"loss": [3.0, 2.0, 1.0]})
)
RNG = np.random.default_rng(0)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(source)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]
        self.text += " " if tag in ("td", "th", "div", "br", "small") else ""

    def handle_data(self, data):
        self.text += data

    def images(self):
        encoded = [address.split(",")[1] for address in self.addresses if address.startswith("data:")]
        return [np.array(Image.open(io.BytesIO(base64.b64decode(text)))) for text in encoded]


def ranking():
    score = pd.Series({"middle": 0.0, MARKUP: 2.0, "last": -1.0})
    votes = [
        ("ann", MARKUP, "last", False, 0.01, True),
        ("ann", MARKUP, "last", False, 0.01, True),
        (MARKUP, "last", MARKUP, False, 0.97, True),
        ("ann", "middle", "last", True, np.nan, True),
        ("ann", "last", "middle", False, 0.6, False),
    ]
    annotators = {"votes": [4, 1], "reliability": [0.9, 0.2], "low": [0.7, 0.1], "high": [0.95, 0.4]}
    trust = pd.DataFrame(votes, columns=["annotator", "winner", "loser", "tie", "p_wrong", "held_out"])
    margin = trust["winner"].map(score) - trust["loser"].map(score)
    return Ranking(
        pd.DataFrame({"score": score, "low": score - 0.5, "high": score + 0.5}),
        trust.assign(margin=margin, held_out_margin=margin.where(trust["held_out"])),
        np.ones(5, bool),
        pd.DataFrame(annotators, ["ann", MARKUP]),
        pd.DataFrame({"left": [MARKUP], "right": ["middle"]}),
        Check(np.array([1, 1, 1, 2]), RNG.integers(2, size=(20, 4)), margin[:4].to_numpy(), True),
        s_draws=RNG.random(50) * 100,
        image=lambda item: np.full((1, 5, 7), (score[item] + 1) / 3),
    )


def classification():
    label = np.array([MARKUP, "plain"] * 30, dtype=object)
    domain = np.repeat(["north", MARKUP, "west"], 20)
    predicted = np.where(np.arange(60) < 5, "plain", label)  # three are wrong, all in the north
    z_y, z_d = (
        np.column_stack([y == MARKUP, y == "north"]) + RNG.random((60, 2)) / 9 for y in (label, domain)
    )
    label[40:] = None
    columns = {"domain": domain, "label": label, "held_out": np.arange(60) < 30, "predicted": predicted}
    images = RNG.random((2, 5, 7))
    return Classification(
        pd.DataFrame(columns).assign(
            confidence=np.where(np.arange(60) < 30, 0.8, 1.0), unseen=domain == "north"
        ),
        np.arange(60),
        {"z_y": z_y, "z_d": z_d, "z_x": np.ones((60, 2))},
        {"class": {MARKUP: images, "plain": images}},
        images,
    )


@pytest.fixture(scope="module")
def pages():
    return {
        "rovae": Page(rovae_report(ranking(), ABOUT)),
        "diva": Page(diva_report(classification(), ABOUT)),
    }


@pytest.mark.parametrize(("name", "charts"), [("rovae", 5), ("diva", 7)])
def test_a_page_is_self_contained_and_shows_users_text_as_written(name, charts, pages):
    page = pages[name]
    assert not {"script", "link"} & page.tags and "url(" not in page.text
    assert all(address.startswith(("data:image/png", "#")) for address in page.addresses)
    assert f"Warnings Beware of {MARKUP}" in page.text
    assert sum(image.shape[1] > 500 and image.std() > 0 for image in page.images()) == charts
    assert not re.search(r"ELBO|KL|[Pp]osterior|\bnan\b", page.text)


def test_the_ranking_page_gives_the_figures_of_its_tables(pages):
    text = pages["rovae"].text
    assert "66.7% of 3 held-out votes" in text and "2 of the 4 that have a winner" in text
    assert f"1 {MARKUP} 2.00 1.50 to 2.50 2 middle" in text
    card = (
        f"97% likely wrong Voted winnerlast Voted loser{MARKUP} Votes on this pair: 1 this way, 2 the other."
    )
    assert card in text
    assert f"Range {MARKUP} 1 20% 10% to 40% ann" in text
    assert [image[0, 0, 0] for image in pages["rovae"].images()[:3]] == [255, 85, 0]


def test_the_headline_counts_only_the_votes_that_the_scores_rest_on(pages, monkeypatch):
    skip_drawing(monkeypatch)
    text = Page(rovae_report(replace(ranking(), counted=np.arange(5) < 3), ABOUT)).text
    assert "3 items were ranked from 3 votes. 1 of the items are in no vote" in text
    assert "Another 2 votes could not be used or were held out" in text
    assert "ranked from 5 votes. All scores" in pages["rovae"].text


def test_the_doubtful_votes_point_to_the_file_that_has_them_all(pages):
    section = pages["rovae"].text.rpartition("Doubtful votes")[2].partition("likely wrong")[0]
    assert "sort trust.csv by its column p_wrong" in section


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_phone_shows_each_range_and_hints_at_the_other_columns(tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    found = ranking()
    found = replace(found, scores=found.scores.assign(rank_low=1, rank_high=3, p_best=0.25))
    kinds = [found, replace(found, texts={"last": "A long review. " * 20})]
    kinds.append(replace(found, scores=found.scores.assign(group="the name of a prompt", rank=1)))
    pages = [html.escape(rovae_report(kind, ABOUT)) for kind in kinds]
    frames = [f'<iframe width="{width}" srcdoc="{page}"></iframe>' for width in (390, 1280) for page in pages]
    script = """onload = () => document.body.textContent = JSON.stringify(Array.from(frames, frame => {
        const find = name => frame.document.querySelector(name), box = find(".scroll");
        return [find("td.soft").getBoundingClientRect().right <= box.getBoundingClientRect().right,
                box.scrollWidth > box.clientWidth, find(".sideways").offsetHeight > 0] }))"""
    (tmp_path / "frames.html").write_text(f"<script>{script}</script>{''.join(frames)}", encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = ["chromium", *flags, (tmp_path / "frames.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    measured = json.loads(re.search("<body>(.*)</body>", shown)[1])  # range seen, columns hidden, hint seen
    assert measured == 3 * [[True, True, True]] + 3 * [[True, False, False]]


@pytest.mark.parametrize(("count", "listed"), [(59, 59), (500, 40)])
def test_a_small_ranking_lists_every_item_with_its_ranks(count, listed, monkeypatch):
    skip_drawing(monkeypatch)
    found = ranking()
    more = pd.DataFrame({"score": -2.0, "low": -3.0, "high": -1.0}, [f"item{k}" for k in range(count - 3)])
    scores = pd.concat([found.scores, more]).assign(rank_low=1, rank_high=3, p_best=0.25)
    text = Page(rovae_report(replace(found, scores=scores, image=None), ABOUT)).text
    assert f"1 {MARKUP} 2.00 1.50 to 2.50 1 to 3 25%" in text and text.count("1 to 3 25%") == listed


def test_texts_and_habits_are_shown_where_there_are_some(pages, monkeypatch):
    skip_drawing(monkeypatch)
    found = ranking()
    annotators = found.annotators.assign(tie_tendency=[0.1, 0.6], side_bias=[0.2, -0.3])
    page = Page(rovae_report(replace(found, annotators=annotators, texts={"last": MARKUP}), ABOUT))
    assert f"3 last {MARKUP} -1.00" in page.text and "script" not in page.tags
    assert "10% to 40% 60% 30% right ann 4 90% 70% to 95% 10% 20% left" in page.text
    assert "habit" not in pages["rovae"].text


def test_trust_scores_guesses_and_each_annotators_w_are_shown(monkeypatch):
    skip_drawing(monkeypatch)
    found = ranking()
    trust = found.trust.assign(s_mean=0.31, s_low=0.0, s_high=2.24, p_ignored=[0, 0, 0.9, 0.5, 0.1])
    found = replace(found, trust=trust, annotators=found.annotators.assign(mean_w=[1.5, -0.7]))
    text = Page(rovae_report(replace(found, s_draws=np.array([0.0, 2.0])), ABOUT)).text
    assert "Trust score 0.3, range 0.0 to 2.2. 90% likely a guess." in text and "two groups" in text
    assert "It takes 30% of all votes for guesses" in text and "The median annotator has 0.40" in text
    assert f"Mean w {MARKUP} 1 20% 10% to 40% -0.70 ann 4 90% 70% to 95% 1.50" in text
    without_spike = Page(rovae_report(found, ABOUT)).text
    assert "90% likely ignored." in without_spike and "for guesses" not in without_spike


def test_a_verdict_on_an_annotator_needs_their_own_votes(monkeypatch):
    skip_drawing(monkeypatch)
    found = ranking()
    trust = found.trust.iloc[[0] * 7 + [2] * 7].assign(
        annotator=["once"] + ["ann"] * 6 + ["turned"] * 6 + ["slip"]
    )
    columns = {"votes": [1, 6, 6, 1], "reliability": [0.9, 0.9, 0.2, 0.2]}
    annotators = pd.DataFrame(columns, ["once", "ann", "turned", "slip"])
    annotators = annotators.assign(low=annotators["reliability"] - 0.1, high=annotators["reliability"] + 0.1)
    text = Page(
        rovae_report(replace(found, trust=trust, counted=np.ones(14, bool), annotators=annotators), ABOUT)
    ).text
    assert "Of 4 annotators, 1 are clearly better than a coin toss and 1 clearly worse" in text


def test_effects_and_the_votes_that_a_higher_separation_needs_are_shown(monkeypatch):
    skip_drawing(monkeypatch)
    effects = pd.DataFrame({"effect": [0.5, 0.0], "low": [0.25, -0.1], "high": [0.75, 0.1]}, [MARKUP, "rain"])
    found = replace(
        ranking(), effects=effects, separation=0.8, has_features=False, inference="ep: as it fits."
    )
    page = Page(rovae_report(found, ABOUT))
    assert f"{MARKUP} 0.5 0.25 to 0.75 the left item rain 0 -0.1 to 0.1 neither" in page.text
    assert "About 6 more votes would raise it to 0.9, and 19 to 0.95." in page.text
    assert "Inference by ep: as it fits." in page.text and "script" not in page.tags


def test_among_votes_that_are_surely_wrong_the_widest_gap_comes_first(monkeypatch):
    skip_drawing(monkeypatch)
    found = ranking()
    trust = found.trust[::-1].assign(p_wrong=[1, np.nan, 1, 0, 0])
    text = Page(rovae_report(replace(found, trust=trust), ABOUT)).text
    assert f">99% likely wrong Voted winnerlast Voted loser{MARKUP}" in text


def test_the_classifier_page_tests_on_held_out_rows_only(pages):
    text = pages["diva"].text
    assert "85.0% right on 20 items of unseen domains" in text and "100.0% right on 10 held-out items" in text
    assert "north (unseen) 85.0%" in text and "west no labels to test on 0 20 0" in text
    assert "10 20 20 80%" in text and "0 20 0 80%" not in text and "0 20 0 100%" not in text
    assert f"{MARKUP} 12 3 plain 0 15" in text
    assert re.search(r"Class part 100% [1-5]?\d% Domain part [1-6]?\d% 100%", text)


def test_items_without_a_domain_are_counted_and_tested(monkeypatch):
    skip_drawing(monkeypatch)
    found = classification()
    found.predictions.loc[26:33, "domain"] = None
    text = Page(diva_report(found, ABOUT)).text
    assert "20 have no label and 8 no domain." in text
    assert re.search(r"\(no domain\) 100.0% \d+% to 100% 4 8 8", text)


def test_swapped_features_are_listed_by_how_much_they_change(monkeypatch):
    skip_drawing(monkeypatch)
    rows = pd.DataFrame({"big": [0.0, 1000.0], "telling": [0.0, 1.0], "sex": ["f", "f"]})
    swap = {"ill": rows, "well": rows.assign(big=[10.0, 1010.0], telling=[2.0, 3.0], sex="m")}
    page = Page(diva_report(replace(classification(), swaps={"class": swap}, originals=rows), About("run")))
    assert "ill well telling 0.5 2.5 big 500 510 sex f m" in page.text and "Warnings" not in page.text


def test_the_interval_of_an_accuracy_is_wilsons():
    found = accuracy(pd.DataFrame({"label": 1, "predicted": [1] * 8 + [0] * 2, "held_out": True}))
    assert [found["low"], found["high"]] == pytest.approx([0.541, 0.931], abs=1e-3)


def test_a_percentage_is_never_rounded_to_certainty():
    assert [percent(share) for share in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
