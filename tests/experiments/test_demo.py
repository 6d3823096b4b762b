import re

from PIL import Image

from unbraid.experiments import demo


def test_the_demo_prints_four_results_and_draws_its_pictures(tmp_path, capsys):
    demo.run(tmp_path, steps=3, device="cpu")
    printed = re.findall(r"^  (.+?): .*\d", capsys.readouterr().out, re.MULTILINE)
    assert printed == ["ROVAE", "VOVAE", "DIVA", "The same encoder alone"]
    for name in ("rovae-scores", "rovae-traversal", "rovae-trust", "diva-embeddings", "diva-class-swaps"):
        with Image.open(tmp_path / f"{name}.png") as picture:
            assert picture.convert("L").getextrema()[0] < 50
