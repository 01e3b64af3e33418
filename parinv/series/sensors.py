"""The noise of each measured quantity: known, named as a parameter, guessed, or left out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.ndimage import median_filter
from scipy.stats import median_abs_deviation

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.records import Records
from parinv.inference.guesses import Guess, Known, stated
from parinv.problem.definition import Noise, Problem, Term
from parinv.series.guesses import SeriesGuesses
from parinv.series.model import DynamicModel

_KEY = "observations.noise"
_WIDE = 10.0
"""The factor to which the records' roughness tells a noise that is left out."""
_LEAST = 1e-4
"""As a share of a quantity's spread. Exact records would shrink their noise until the solver's rounding showed."""
_MOST_NOISES = 10
"""Each costs evaluations, so more than these keep their ratios."""


@dataclass
class Noises:
    noise: Array
    """Each quantity's, at the start."""
    factors: dict[str, Array] = field(default_factory=dict)
    """For each noise that is fitted, its factor in each quantity's."""
    left_out: list[str] = field(default_factory=list)
    """The quantities whose guess comes from the records."""

    def fit(self, name: str, channel: int, factor: float) -> None:
        self.factors.setdefault(name, np.zeros(len(self.noise)))[channel] = factor


def sensors_of(
    model: DynamicModel,
    term: Term,
    problem: Problem,
    quantities: Sequence[str],
    records: Records,
    guesses: SeriesGuesses | None,
) -> Noises:
    """With no `guesses`, every number is taken as it stands."""
    table = term.noise if isinstance(term.noise, Mapping) else dict.fromkeys(quantities, term.noise)
    if strays := table.keys() - set(model.system.outputs):
        raise InputError(f"{_KEY}.{min(strays)}: the model has no such quantity")
    scalars = {**problem.scalars, **model.parameters}
    entries, sensors = [table.get(name, 0.0) for name in quantities], Noises(np.zeros(len(quantities)))
    for channel, (quantity, entry) in enumerate(zip(quantities, entries, strict=True)):
        if isinstance(stated(entry), list) or (isinstance(entry, Guess) and entry.std):
            raise InputError(f"{_KEY}: give one number; it cannot be negative, so a guess takes a factor and no std")
        if not isinstance(entry, str):
            sensors.noise[channel] = stated(entry)
        elif entry in model.system.constants and entry in (problem.truth or {}):
            raise InputError(f"truth.{entry}: a noise can have a truth of its own only if it is fitted")
        elif entry in model.system.constants:
            sensors.noise[channel] = model.system.constants[entry]
        elif entry in scalars and scalars[entry].first > 0:
            factor = model.noise_units.get(quantity, 1.0)
            sensors.noise[channel] = factor * scalars[entry].first
            sensors.fit(entry, channel, factor)
        else:
            raise InputError(f"{_KEY}: '{entry}' is no parameter with a positive value")
    if not (np.isfinite(sensors.noise) & (sensors.noise >= 0)).all():
        raise InputError(f"{_KEY}: a standard deviation must be finite, and not negative")
    if guesses:
        is_one = not isinstance(term.noise, Mapping) and (bool(term.noise) or len(quantities) == 1)
        _add_guesses(sensors, dict(zip(quantities, entries, strict=True)), is_one, records, guesses)
    return sensors


def _add_guesses(
    sensors: Noises, entries: Mapping[str, Noise], is_one: bool, records: Records, guesses: SeriesGuesses
) -> None:
    """Records that are yet to be made have the stated noise, and so none where it is left out."""
    guessed: dict[str, float | Guess] = {}
    spreads = {name: _spread(records.columns.get(name, np.empty(0))) for name in entries}
    for name, entry in entries.items():
        if isinstance(entry, str | Known) or not (guesses.by_default or isinstance(entry, Guess)):
            continue
        if entry:
            guessed[name] = entry if isinstance(entry, Guess) else float(entry)
        elif spreads[name]:
            guessed[name] = Guess(_roughness(records.columns[name], spreads[name]), factor=_WIDE)
    is_shared = is_one or len(guessed) > _MOST_NOISES
    for key, names in ({_KEY: [*guessed]} if is_shared else {f"{_KEY}.{name}": [name] for name in guessed}).items():
        if not (names and (scalar := guesses.name_of(key, guessed[names[0]], "noise"))):
            continue
        first = stated(guessed[names[0]])
        for name in names:
            channel = list(entries).index(name)
            sensors.noise[channel] = stated(guessed[name])
            sensors.fit(scalar, channel, sensors.noise[channel] / first)
        sensors.left_out += [name for name in names if not entries[name]]
        least = min(_LEAST * spreads[name] / stated(guessed[name]) for name in names)
        guesses.bound(scalar, first * min(least, 1 / _WIDE), math.inf)


def _spread(values: Array) -> float:
    """Lone wild readings do not move it. That of a constant is its size, and that of no readings 0."""
    if not len(present := values[~np.isnan(values)]):
        return 0.0
    return float(median_filter(present, 3, mode="mirror").std() or present.std() or abs(present[0]) or 1.0)


def _roughness(values: Array, spread: float) -> float:
    """Third differences leave little of a smooth path, and 20 times the variance of white noise."""
    differences = np.concatenate([np.diff(row[~np.isnan(row)], 3) for row in values])
    found = median_abs_deviation(differences, scale="normal") / math.sqrt(20) if len(differences) else spread
    return float(np.clip(found, _WIDE * _LEAST * spread, spread))
