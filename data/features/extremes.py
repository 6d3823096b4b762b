"""Cells that would wreck a fit: codes for a missing value, such as -999, and numbers far from all others."""

import numpy as np

REACH = 5
"""A cell is extreme if it lies this many widths of its column's usual range outside that range."""

_NINES = [10**digits - 1 for digits in range(2, 11)] + [99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99]
_NINES += np.array(_NINES[-6:], dtype=np.float32).tolist()
_CODES = frozenset([-9, *_NINES, *(-code for code in _NINES)])


def usual_range(column: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest value of a column, apart from its codes and extreme cells."""
    values = np.unique(column)
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return (values[0], values[0]) if len(values) else (np.nan, np.nan)
    for end, rest in ((0, slice(1, None)), (-1, slice(-1))):
        while len(values) > 1 and values[end] in _CODES:
            others = [value for value in values[rest] if value not in _CODES] or values[rest]
            if not _is_code(values[end], others[0], others[-1]):
                break
            values = values[rest]

    # Start from the narrowest run that holds most of the distinct values, and take in what is near it.
    spare = min(max(3, len(values) // 20), (len(values) - 1) // 2)
    first = int(np.argmin(values[len(values) - 1 - spare :] - values[: spare + 1]))
    usual = values[first : len(values) - spare + first]
    while len(usual) < len(values):
        reach = (REACH + 100 / len(usual)) * (usual[-1] - usual[0])  # few values say little about a range
        near = values[(values >= usual[0] - reach) & (values <= usual[-1] + reach)]
        if len(near) == len(usual):
            far = np.isin(column, np.setdiff1d(values, usual)).sum()
            is_level = len(usual) < 10 and far > max(1, len(column) / 20)  # as a dose among 0, 0.01 and 10
            usual = values if is_level else usual
            break
        usual = near
    return usual[0], usual[-1]


def _is_code(value: float, low: float, high: float) -> bool:
    """Whether a value of all nines is well outside the usual range, or alone in being negative."""
    outside, width = max(low - value, value - high), high - low
    far = width > 0 and outside > width * (2 if abs(value) < 100 else 0.5)
    return far or value < 0 <= low


def mend(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A table with NaN for its codes and with its extreme cells clipped, and a mask of the changed cells."""
    mended = values.clip(low, high)
    changed = (np.abs(values - mended) > REACH * (high - low)) & (high > low)
    outside = (values < low) | (values > high)
    for row, column in np.argwhere(outside)[np.isin(values[outside], list(_CODES))]:
        if _is_code(values[row, column], low[column], high[column]):
            mended[row, column], changed[row, column] = np.nan, True
    return np.where(changed, mended, values), changed
