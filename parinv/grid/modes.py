"""The oscillations of a fitted grid, with their standard errors."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.dynamics.oscillations import Oscillations

_LOWEST, _HIGHEST, _MOST_DAMPING, _MOST_MODES = 0.1, 3.0, 0.4, 8
"""The first two in hertz."""
_SHIFTS = [0.05, *(2j * math.pi * hertz for hertz in (0.2, 0.4, 0.65, 0.9, 1.2, 1.6, 2.1))]
STILL = 1e-4
"""Slower than this, in 1/s, a mode is the common angle or the frequency of a grid with no governors."""
_LEAST_SHARE, _MOST_NAMED = 0.05, 4


def least_decay(oscillations: Oscillations) -> float:
    """That of its oscillations, in 1/s. A grid that is unstable has no ambient records."""
    values = oscillations.eigenvalues(_SHIFTS)
    if (worst := values[values.real.argmax()]).real > STILL:
        raise SolveError(
            f"the system is unstable at rest, so it has no stationary fluctuations: a mode grows at the rate "
            f"{worst.real:.3g}, in the machines at {_named(oscillations.mode(worst).participation)}"
        )
    return -float(values.real[values.imag > 100 * STILL].max(initial=-np.inf))


def mode_table(oscillations: Oscillations, covariance: Callable[[Array], Array] | None) -> pd.DataFrame:
    """The least damped ones, by frequency. `covariance` takes rows of gradients in the linear grid's numbers."""
    values, rows = oscillations.eigenvalues(_SHIFTS), []
    values = values[(values.imag > 2 * math.pi * _LOWEST) & (values.imag < 2 * math.pi * _HIGHEST)]
    values = values[-values.real < _MOST_DAMPING * abs(values)]
    for value in sorted(values[np.argsort(-values.real / abs(values))[:_MOST_MODES]], key=np.imag):
        mode, size = oscillations.mode(value), abs(value)
        slopes = np.array([[0, 1 / (2 * math.pi)], 100 * value.imag / size**3 * np.array([-value.imag, value.real])])
        errors = np.sqrt(covariance(slopes @ mode.gradients).diagonal()) if covariance else [math.nan] * 2
        rows.append([value.imag / (2 * math.pi), errors[0], -100 * value.real / size, errors[1]])
        rows[-1].append(_named(mode.participation))
    return pd.DataFrame(rows, columns=["Hz", "error in Hz", "damping %", "error in damping", "participation"])


def _named(participation: dict[str, float]) -> str:
    ranked = sorted(participation.items(), key=lambda item: -item[1])[:_MOST_NAMED]
    least = min(_LEAST_SHARE, ranked[0][1])
    return ", ".join(f"bus {label} ({share:.0%})" for label, share in ranked if share >= least)
