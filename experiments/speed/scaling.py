"""How the time and memory of a real fit grow with the number of comparisons and of images."""

import io
import tempfile
import threading
import time
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from unbraid.data.items import read_items
from unbraid.diva.estimator import DIVA
from unbraid.experiments.speed.measures import Clock, comparison, in_fresh_process, in_turns, memory
from unbraid.experiments.speed.steps import made_up_images, made_up_pairs
from unbraid.rovae.estimator import ROVAE

LEVEL = 1.2  # the largest ratio that counts as no growth


class _StepTimer:
    """An augmentation that changes nothing and notes the time, which it gets to do once a step."""

    def __init__(self, clock: Clock = time.perf_counter) -> None:
        self.clock = clock
        self.times: list[float] = []

    def __call__(self, x: Tensor) -> Tensor:
        self.times.append(self.clock())
        return x

    def milliseconds(self) -> float:
        """The mean over the later half of the steps, so that setting up does not count."""
        return 1000 * float(np.diff(self.times[(len(self.times) - 1) // 2 :]).mean())


def many_comparisons(
    device: str = "cpu",
    *,
    sizes: tuple[int, int] = (5_000, 500_000),
    n_items: int = 2_000,
    steps: int = 40,
    repeats: int = 3,
    clock: Clock = time.perf_counter,
) -> pd.DataFrame:
    """ROVAE's time per step of `fit` on 32x32 images, and the time per comparison of `trust()`."""
    images, fitted = made_up_images(n_items, (1, 32, 32)), {}
    per_step: dict[int, list[float]] = {size: [] for size in sizes}
    for turn in range(repeats):
        for size in sizes[:: -1 if turn % 2 else 1]:
            timer = _StepTimer(clock)
            rovae = ROVAE(max_steps=steps, augment=timer, device=device, random_state=0, progress=False)
            rovae.set_params(batch_size=100)  # the default grows with the votes
            with warnings.catch_warnings(action="ignore"):  # that random votes teach nothing
                fitted[size] = rovae.fit(images, made_up_pairs(size, n_items))
            del timer.times[steps + 1 :]  # the rest are the second stage's
            per_step[size].append(timer.milliseconds())
    few, many = sizes
    short, long = 1e6 * in_turns([fitted[size].trust for size in sizes], repeats, 1, device, clock)
    case, against = f"{many:,} comparisons", f"{few:,} comparisons"
    return pd.DataFrame(
        [
            comparison(f"fit, {case}", "ms/step", per_step[many], against, per_step[few], at_most=LEVEL),
            comparison(f"trust(), {case}", "µs/comparison", long / many, against, short / few, at_most=LEVEL),
        ]
    )


def _write_images(path: Path, count: int) -> None:
    """A zip or, without that suffix, a folder of RGB files of 64x64, in which 64 pictures take turns."""
    files = []
    for blocks in made_up_images(64, (4, 4, 3)):
        buffer = io.BytesIO()
        Image.fromarray(blocks).resize((64, 64), Image.Resampling.NEAREST).save(buffer, "PNG")
        files.append(buffer.getvalue())
    named = ((f"{index:07d}.png", files[index % len(files)]) for index in range(count))
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in named:
                archive.writestr(name, content)
    else:
        path.mkdir()
        for name, content in named:
            (path / name).write_bytes(content)


def _fit_from_files(path: str, steps: int, batch_size: int, device: str) -> tuple[float, float]:
    """Milliseconds per step, and the peak MiB of private memory while reading and fitting."""
    readings, finished, timer = [memory("RssAnon")], threading.Event(), _StepTimer()

    def watch() -> None:  # the system records no peak of private memory
        while not finished.wait(0.02):
            readings.append(memory("RssAnon"))

    threading.Thread(target=watch, daemon=True).start()
    try:
        items = read_items(path)
        index = np.arange(len(items))
        DIVA(
            max_steps=steps,
            batch_size=batch_size,
            augment=timer,
            device=device,
            random_state=0,
            progress=False,
        ).fit(items, index % 2, index % 5)
    finally:
        finished.set()
    return timer.milliseconds(), max(readings)


def many_images(
    device: str = "cpu",
    *,
    sizes: tuple[int, int] = (10_000, 100_000),
    zipped: bool = True,
    steps: int = 16,
    batch_size: int = 100,
    repeats: int = 2,
) -> pd.DataFrame:
    """Time per step and private memory of a compact DIVA fit from image files, each in a fresh process.

    The first turn decodes the files and later ones find them in the cache. That needs 12 KiB of
    temporary disk space for each image.
    """
    results = np.empty((2, 2, repeats))  # by size, measure and turn
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{size}.zip" if zipped else f"{size}") for size in sizes]
        for path, size in zip(paths, sizes, strict=True):
            _write_images(path, size)
        cache = {"UNBRAID_CACHE": str(Path(folder, "cache"))}
        for turn in range(repeats):
            for index in (1, 0) if turn % 2 else (0, 1):
                arguments = str(paths[index]), steps, batch_size, device
                results[index, :, turn] = in_fresh_process(_fit_from_files, *arguments, environment=cache)
    (few_times, few_peaks), (many_times, many_peaks) = results
    against, case = (f"{'zip' if zipped else 'folder'} of {size:,} images" for size in sizes)
    return pd.DataFrame(
        [
            comparison(case, "ms/step", many_times, against, few_times, at_most=LEVEL),
            comparison(case, "private MiB", many_peaks, against, few_peaks, at_most=1.5),
        ]
    )
