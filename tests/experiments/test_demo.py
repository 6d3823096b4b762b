import re

from PIL import Image

from unbraid.experiments import demo


def test_a_short_demo_beats_chance_by_far_and_draws_its_pictures(tmp_path, capsys):
    demo.run(tmp_path, steps=60, device="cpu")
    lines = dict(re.findall(r"^  (.+?): (.*)", capsys.readouterr().out, re.MULTILINE))
    found = {name: [float(number) for number in re.findall(r"-?\d+\.\d+", lines[name])] for name in lines}
    assert len(found) == 5
    for name in ("ROVAE", "Logistic regression"):
        correlation, auc = found[name]
        assert correlation > 0.6  # chance is 0
        assert auc > 0.8  # chance is 0.5
    assert found["DIVA"][0] > 40  # at an unseen angle, where chance is 10
    careful, guessing, reversed_one = (
        float(re.search(rf"{name} ([\d.]+)", lines["Reliabilities"])[1])
        for name in ("careful", "guessing", "reversed")
    )
    assert reversed_one < 0.3 < guessing < 0.7 < careful
    details = ("rovae-scores", "rovae-traversal", "rovae-trust", "diva-embeddings", "diva-class-swaps")
    for name in ("rovae", "diva", *details):
        with Image.open(tmp_path / f"{name}.png") as picture:
            assert picture.convert("L").getextrema()[0] < 50
