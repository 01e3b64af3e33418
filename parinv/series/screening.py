"""The readings that are set aside after a first fit, such as a mistyped value or a logger's code for none."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.data.records import Records
from parinv.dynamics import Ensemble
from parinv.series.batches import Batches, Condition
from parinv.series.pictures import members, time_columns
from parinv.series.setup import Setup
from parinv.series.spikes import Spike, spikes
from parinv.storage.results import Result

_MEMBERS, _NAMED = 200, 10
_MOST_SHARE, _FEW = 0.05, 2
"""More spikes than this share of a quantity's readings, and than a few, are in its nature."""
_DRAGGED = 0.1
"""A path that starts from a wrong first row misses the second by over this share of the error."""


class SetAside(NamedTuple):
    """By its position in the batches."""

    batch: int
    sample: int
    channel: int
    expected: float


def to_set_aside(
    setup: Setup, given: Batches, experiments: Sequence[Condition], ensembles: Sequence[Ensemble], parameters: Array
) -> list[SetAside]:
    """Of the `given` readings, by the model as it was fitted. It does not communicate."""
    times, counts = given.timeline.samples, np.isfinite(given.observed).sum(axis=(0, 1))
    series = setup.term.features.series.values() if setup.term.features else ()
    wrapped = {each.angle for each in series}  # near half a turn, an angle flickers by a whole one
    least = np.maximum(setup.noise, [_resolution(values) for values in given.observed.T])
    found: list[SetAside] = []
    for experiment, ensemble in zip(experiments, ensembles, strict=True):
        paths, numbers = members(ensemble, parameters, min(setup.scenarios, _MEMBERS)), experiment.batches
        for channel, name in ((c, name) for c, name in enumerate(given.quantities) if name not in wrapped):
            observed, own = given.observed[numbers, :, channel], paths[..., channel]
            seen = {each[:2]: each for each in spikes(times, observed, own, least[channel], counts.sum())}
            if name in experiment.initial and times[0] == 0:
                # The path starts from the first row and so shares its spike, which the readings alone must show.
                firsts = (e for e in spikes(times, observed, 0 * own, least[channel], counts.sum()) if e.sample == 0)
                seen |= {each[:2]: each for each in firsts if each[:2] in seen or _has_dragged(each, observed, own[0])}
            found += [SetAside(numbers[each.batch], each.sample, channel, each.expected) for each in seen.values()]
    in_all, at_once = Counter(each.channel for each in found), Counter(each[1:3] for each in found)
    return sorted(
        each
        for each in found
        if in_all[each.channel] <= max(_MOST_SHARE * counts[each.channel], _FEW)
        and at_once[each[1:3]] <= max(len(given.observed) / 2, 1)  # what most batches show is real
    )


def mended(records: Records, given: Batches, aside: Sequence[SetAside]) -> Records:
    """With the expected values, from which a path can start."""
    columns = {name: rows.copy() for name, rows in records.columns.items()}
    for batch, sample, channel, expected in aside:
        piece = given.pieces[batch]
        columns[given.quantities[channel]][piece.batch, piece.samples[sample]] = expected
    return replace(records, columns=columns)


def without(batches: Batches, aside: Sequence[SetAside]) -> Batches:
    observed = batches.observed.copy()
    for batch, sample, channel, _ in aside:
        observed[batch, sample, channel] = np.nan
    return replace(batches, observed=observed)


def add_set_aside(result: Result, records: Records, given: Batches, aside: Sequence[SetAside]) -> None:
    result.summary["readings_set_aside"] = len(aside)
    rows = []
    for batch, sample, channel, expected in aside:
        piece = given.pieces[batch]
        times = time_columns(records.clock_of(piece.batch), records.times[piece.samples[[sample]]])
        rows.append(
            {"name": given.quantities[channel], "batch": records.labels[piece.batch]}
            | {key: np.asarray(values).item() for key, values in times.items()}
            | {"observed": given.observed[batch, sample, channel], "expected": expected}
        )
    if rows:
        result.tables["set_aside"] = pd.DataFrame(rows)
        result.note("series.set_aside", readings=rows[:_NAMED], count=len(rows), has_batches=len(records.labels) > 1)


def _resolution(values: Array) -> float:
    """Coarsely rounded records are mostly flat, and their smallest step is no spike."""
    steps = np.diff(np.unique(values[~np.isnan(values)]))
    return float(steps.min()) if len(steps) else 0.0


def _has_dragged(spike: Spike, observed: Array, path: Array) -> bool:
    readings = observed[spike.batch]
    second = np.flatnonzero(~np.isnan(readings))[1]
    return bool(abs(readings[second] - path[second]) > _DRAGGED * abs(readings[0] - spike.expected))
