"""Every experiment by name, and the command that reproduces one."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from unbraid.base import arguments
from unbraid.data.errors import InputError
from unbraid.experiments import diva, drawings, rovae, runner
from unbraid.experiments.protocol import Experiment, Run

EXPERIMENTS = {
    experiment.name: experiment for experiment in (*diva.EXPERIMENTS, *rovae.EXPERIMENTS, drawings.EXPERIMENT)
}


def listing() -> dict[str, str]:
    return {name: experiment.summary for name, experiment in EXPERIMENTS.items()}


def reproduce(
    name: str,
    *,
    budget: str = "quick",
    output: str | Path = "unbraid-results",
    seeds: int | None = None,
    jobs: int = 1,
    backend: str | None = None,
    device: str = "auto",
    only: Sequence[str] | None = None,
    dry_run: bool = False,
) -> pd.DataFrame:
    """Run an experiment, print its report, and write that, its results and its pictures under `output`.

    Finished runs are kept there, so calling this again resumes. `seeds` is their number. `only` keeps
    the runs whose settings match, as in `["method=DIVA", "seed=0,1"]`. `jobs` and `backend` are joblib's.
    """
    experiment, output = EXPERIMENTS[arguments.one_of("experiment", name, EXPERIMENTS)], Path(output)
    arguments.one_of(f"For {name}, budget", budget, experiment.seeds)
    count = experiment.seeds[budget] if seeds is None else arguments.whole("seeds", seeds)
    jobs = jobs if jobs == -1 else arguments.whole("jobs", jobs)
    runs = _matching(experiment.runs(budget, range(count)), only or ())
    waiting = runner.unfinished(runs, output)
    minutes = runner.expected_seconds(waiting, device, jobs) / 60
    duration = f"{max(minutes, 1):.0f} min" if minutes < 120 else f"{minutes / 60:,.0f} hours"
    print(
        f"{name}: {len(waiting)} of {len(runs)} runs to do" + f", about {duration}" * bool(waiting),
        flush=True,
    )
    if dry_run:
        return runner.results_of(runs, output)
    runner.execute(runs, output, device, jobs, backend)

    results, folder = runner.results_of(runs, output), output / f"{name}-{budget}"
    folder.mkdir(exist_ok=True)
    results.to_csv(folder / "results.csv", index=False, float_format="%.5g")
    report = describe(experiment, results)
    (folder / "report.md").write_text(f"# {experiment.summary}\n\n{report}\n", encoding="utf-8")
    for run in runs:
        for picture in runner.run_folder(output, run).glob("*.png"):
            shutil.copyfile(picture, folder / picture.name)
    if experiment.plot:
        experiment.plot(results, folder)
    print(f"\n{report}\n\nWritten to {folder}")
    return results


def describe(experiment: Experiment, results: pd.DataFrame) -> str:
    """An experiment's method, its tables and what they were made on, as Markdown."""
    hardware = "; ".join(f"{count} on {name}" for name, count in results["hardware"].value_counts().items())
    seeds = results["seed"].nunique()
    made = f"Runs: {hardware}. {'One seed' if seeds == 1 else f'Up to {seeds} seeds'}."
    return "\n\n".join([experiment.method, experiment.report(results), made]).strip()


def _matching(runs: list[Run], filters: Sequence[str]) -> list[Run]:
    for entry in filters:
        key, _, wanted = entry.partition("=")
        arguments.one_of("only", key, {name: None for run in runs for name in run.settings})
        offered = {str(run.settings[key]): None for run in runs if key in run.settings}
        values = [arguments.one_of(key, value, offered) for value in wanted.split(",")]
        runs = [run for run in runs if key in run.settings and str(run.settings[key]) in values]
    if not runs:
        raise InputError("This experiment has no such runs.")
    return runs
