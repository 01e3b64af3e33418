"""Each guess beside what the data say of it."""

import math
from collections.abc import Mapping

import pandas as pd

from parinv.base.randomness import NINETY_PERCENT
from parinv.inference.unknowns import Scalar
from parinv.storage.results import Result

_SILENT = 0.85
"""The data say nothing of a guess whose error keeps this share of its prior's, unless they move it."""
_FAR = 3.0
"""Prior deviations."""


def add_guesses(
    result: Result, guesses: Mapping[str, Scalar], values: Mapping[str, float], errors: Mapping[str, float]
) -> None:
    rows = [{"name": name} | _beside(scalar, values[name], errors[name]) for name, scalar in guesses.items()]
    if rows:
        result.tables["guesses"] = pd.DataFrame(rows)
        result.note("fit.guesses", guesses=rows)


def _beside(guess: Scalar, value: float, error: float) -> dict[str, float | str]:
    if guess.factor:
        width, move, error = math.log(guess.factor), math.log(value / guess.first), error / abs(value)
        reach = math.exp(min(NINETY_PERCENT * error, 100))
        low, high = sorted([value / reach, value * reach])
    else:
        width, move = guess.std or math.inf, value - guess.first
        low, high = value - NINETY_PERCENT * error, value + NINETY_PERCENT * error
    is_silent = error >= _SILENT * width and abs(move) < (1 - _SILENT**2) ** 0.5 * width
    say = "nothing" if is_silent else "far from it" if abs(move) > _FAR * width else "within reach"
    return {"guess": guess.first, "estimate": value, "5%": low, "95%": high, "the data say": say}
