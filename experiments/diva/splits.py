"""Which images each fit trains on and is scored on. Unlabelled rows have `y` = -1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unbraid.data import benchmarks
from unbraid.data.benchmarks import DomainSet
from unbraid.data.benchmarks.digits import ANGLES

TUNING_ANGLES = (5, 20, 35, 50, 65, 80)  # the last is for validation
NEIGHBOUR = "C59P20"  # the patient whose labels, or cells, Table 5 takes away
MULTIPLES = (1, 3, 5, 9)

# MNIST is cut once into parts of 100 digits per class, and no part serves two purposes. A seed picks
# one of the first 20 to train on, and one of the next 20 as its unseen digits.
_DRAWS, _FIRST_UNLABELLED_PART, _TUNING_PARTS = 20, 40, (49, 50)


@dataclass(frozen=True)
class Case:
    """How a training set departs from the fully labelled one."""

    absent_domain: int | str | None = None
    unlabelled_domain: int | str | None = None
    labels_per_class: int | None = None  # in each domain
    unlabelled_parts: int = 0  # further digits, as a multiple of the labelled ones

    def withhold(self, rows: DomainSet) -> DomainSet:
        """`rows` without the domain or the labels that this case lacks."""
        hidden = rows.d == self.unlabelled_domain
        if self.labels_per_class is not None:
            for domain in np.unique(rows.d):
                for label in np.unique(rows.y):
                    members = np.flatnonzero((rows.d == domain) & (rows.y == label))
                    hidden[members[self.labels_per_class :]] = True
        return replace(rows, y=np.where(hidden, -1, rows.y)).take(rows.d != self.absent_domain)


_OPTIONAL_DOMAINS: tuple[int | str, ...] = (30, 60, 65, NEIGHBOUR)
CASES = {
    "labelled": Case(),
    "few-labels": Case(labels_per_class=10),
    **{f"plus-{multiple}": Case(unlabelled_parts=multiple) for multiple in MULTIPLES},
    **{f"without-{domain}": Case(absent_domain=domain) for domain in _OPTIONAL_DOMAINS},
    **{f"unlabelled-{domain}": Case(unlabelled_domain=domain) for domain in _OPTIONAL_DOMAINS},
}

DigitSplit = tuple[DomainSet, dict[str, DomainSet]]


def digits(case: str, held_out: int, seed: int) -> DigitSplit:
    """Training digits at five angles, and the "same" and "unseen" digits at the angle `held_out`."""
    return _digits(CASES[case], ANGLES, held_out, seed % _DRAWS, _DRAWS + seed % _DRAWS)


def unseen_digits(held_out: int, seed: int) -> DomainSet:
    """The unseen digits of `digits`, at the five training angles."""
    return benchmarks.rotated_mnist([a for a in ANGLES if a != held_out], part=_DRAWS + seed % _DRAWS)


def digits_at(angle: int, seed: int) -> DomainSet:
    """The unseen digits of `digits`, at any angle."""
    return benchmarks.rotated_mnist([angle], part=_DRAWS + seed % _DRAWS)


def judge_digits(held_out: int) -> DomainSet:
    """Digits at the five training angles that no labelled fit trains on or is tested on."""
    seen = [angle for angle in ANGLES if angle != held_out]
    return _joined([benchmarks.rotated_mnist(seen, part=_FIRST_UNLABELLED_PART + i) for i in range(9)])


def _joined(sets: Sequence[DomainSet]) -> DomainSet:
    return DomainSet(*(np.concatenate([getattr(rows, name) for rows in sets]) for name in "xyd"))


def tuning_digits(case: str) -> DigitSplit:
    """Like `digits`, but from digits and angles that no other split has."""
    return _digits(CASES[case], TUNING_ANGLES, TUNING_ANGLES[-1], *_TUNING_PARTS)


def _digits(case: Case, angles: Sequence[int], held_out: int, part: int, unseen_part: int) -> DigitSplit:
    seen = [angle for angle in angles if angle != held_out]
    sets = [case.withhold(benchmarks.rotated_mnist(seen, part=part))]
    for index in range(case.unlabelled_parts):
        more = benchmarks.rotated_mnist(seen, part=_FIRST_UNLABELLED_PART + index)
        sets.append(replace(more, y=np.full(len(more), -1)))
    training = _joined(sets)
    parts = {"same": part, "unseen": unseen_part}
    return training, {name: benchmarks.rotated_mnist([held_out], part=which) for name, which in parts.items()}


def cells(case: str, held_out: str) -> tuple[DomainSet, DomainSet]:
    """The training patients' cells, and those of the patient `held_out`."""
    everyone = benchmarks.malaria()
    training, test = everyone.take(everyone.d != held_out), everyone.take(everyone.d == held_out)
    return CASES[case].withhold(training), test
