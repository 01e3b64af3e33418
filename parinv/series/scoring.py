"""What is scored of the samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from parinv.base.chain import Array, Feature
from parinv.base.errors import InputError
from parinv.scores import features
from parinv.scores.series import Features, Series
from parinv.series.batches import Batches
from parinv.series.setup import Setup

MEMBERS_PER_OUTPUT = 16
"""With fewer, the error of the ensemble's covariance blurs the default score."""
_POOLED_BLOCKS = 12
_OVERLAP = 4
"""Windows that overlap lose less of what lies across their ends."""
_FEW_BATCHES = 20


@dataclass(frozen=True)
class Scored:
    """What the score sees: `series` maps the samples to named series at `times`, and `rows` makes rows of those."""

    section: Features | None
    names: Sequence[str]
    times: Array
    series: Sequence[Feature] = ()
    rows: Sequence[Feature] = ()

    @classmethod
    def of(cls, section: Features | None, batches: Batches) -> "Scored":
        times = batches.timeline.samples
        if section is None:
            return cls(None, batches.quantities, times)
        entries = section.series or {name: Series(value=name) for name in batches.quantities}
        lost = max(entry.differences for entry in entries.values())
        if not batches.interval and (section.block or section.pool or lost):
            raise InputError("features: blocks, differences and pooled windows need evenly spaced times")
        interval = batches.interval or 1.0
        size = _count(section.block, interval)
        if len(times) // size <= lost:
            raise InputError(f"features.block: the {len(times)} scored samples are too few for blocks of {size}")
        branches = [_branch(name, entry, batches.quantities, size, interval) for name, entry in entries.items()]
        series = features.Stacked(branches)
        times = times[: len(times) // size * size].reshape(-1, size).mean(axis=1)[lost:]
        rows: list[Feature] = [features.Standardised.like(series(batches.observed)[0])] if section.standardise else []
        if section.pool:
            length = _count(section.pool, size * interval)
            if length > len(times):
                raise InputError(
                    f"features.pool = {section.pool:g}: the series last only {len(times) * size * interval:g}"
                )
            rows.append(features.Pooled(length, _count(section.hop or section.pool / _OVERLAP, size * interval)))
        return cls(section, list(entries), times, [series], rows)

    @property
    def features(self) -> list[Feature]:
        return [*self.series, *self.rows]


def _count(duration: float | None, interval: float) -> int:
    return max(round(duration / interval), 1) if duration else 1


def _branch(
    name: str, entry: Series, quantities: Sequence[str], size: int, interval: float
) -> tuple[list[int], Feature]:
    for quantity in entry.quantities:
        if quantity not in quantities:
            raise InputError(
                f"features.series.{name}: '{quantity}' is not measured; these are: {', '.join(quantities)}"
            )
    steps: list[Feature] = [features.BlockMeans(size), features.Differences(entry.differences, size * interval)]
    if entry.magnitude or entry.phase:
        steps.insert(0, features.Magnitude() if entry.magnitude else features.Phase())
    elif entry.angle:
        steps.insert(0, features.Unwrapped(entry.turn))
    return [quantities.index(quantity) for quantity in entry.quantities], features.Composed(steps)


def chosen_features(setup: Setup, batches: Batches) -> Features | None:
    """The term's, or else few enough that the default score can tell their covariance from the ensemble."""
    model, term = setup.model, setup.term
    if term.features:
        return term.features
    if term.score.kind != "dawid-sebastiani" or not model.processes:
        return None
    count, samples, channels = batches.observed.shape
    affordable = max(setup.scenarios // (MEMBERS_PER_OUTPUT * channels), 1)
    if samples <= affordable or not batches.interval:
        return None
    size = math.ceil(samples / affordable)
    # A few long batches hold more in their fine detail than in their course, if no input sets one time apart.
    fine = _count(2 * min(process.length for process in model.processes.values()), batches.interval)
    if count < _FEW_BATCHES and not model.known and fine < size:
        block = fine * batches.interval
        return Features(block=block, pool=block * min(_POOLED_BLOCKS, affordable))
    return Features(block=size * batches.interval)
