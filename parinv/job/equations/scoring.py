"""From a job's [features] and [score], and its batches, to the objective."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from parinv.base.chain import Array, Feature
from parinv.base.errors import InputError
from parinv.data.records import Records
from parinv.dynamics import Ensemble
from parinv.inference.run import Run
from parinv.job.equations.batches import Batches
from parinv.job.equations.problem import Problem
from parinv.job.equations.schema import SeriesJob
from parinv.objective import Objective
from parinv.scores import features
from parinv.scores.noise import SensorNoise
from parinv.scores.rule import build_score
from parinv.scores.series import Features, Series

NOTHING_TO_SCORE = "observations: nothing is left to score, because every sample or feature in the window is a gap"
MEMBERS_PER_OUTPUT = 16
"""With fewer, the error of the ensemble's covariance blurs the default score."""
_POOLED_BLOCKS = 12
_OVERLAP = 4
"""Windows that overlap lose less of what lies across their ends."""
_FEW_BATCHES = 20
_NUGGET = 1e-5
"""Noise, relative to a series' spread, that keeps the covariance regular where an output is the same in all paths."""
_NOMINAL_NOISE = 1e-2
"""What least squares takes the noise to be, relative to a series' spread, where none is stated."""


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


def chosen_features(problem: Problem, job: SeriesJob, batches: Batches) -> Features | None:
    """The job's, or else few enough that the default score can tell their covariance from the ensemble."""
    if job.features:
        return job.features
    if job.score.kind != "dawid-sebastiani" or not problem.processes:
        return None
    count, samples, channels = batches.observed.shape
    affordable = max(job.scenarios // (MEMBERS_PER_OUTPUT * channels), 1)
    if samples <= affordable or not batches.interval:
        return None
    size = math.ceil(samples / affordable)
    # A few long batches hold more in their fine detail than in their course, if no input sets one time apart.
    fine = _count(2 * min(process.length for process in problem.processes.values()), batches.interval)
    if count < _FEW_BATCHES and not problem.known and fine < size:
        block = fine * batches.interval
        return Features(block=block, pool=block * min(_POOLED_BLOCKS, affordable))
    return Features(block=size * batches.interval)


@dataclass(frozen=True)
class Total:
    """The score summed over the observed rows of all experiments, times `weight`."""

    objectives: Sequence[Objective]
    ensembles: Sequence[Ensemble]
    """For each objective, the model's paths."""
    observed: Sequence[Array]
    """For each objective, as (batch, row, output). No batch is blank."""
    scenarios: float
    """Infinite where the ensemble's moments have no error."""
    weight: float = 1.0

    @property
    def rows(self) -> int:
        return sum(objective.score.batches for objective in self.objectives)

    @property
    def batches(self) -> int:
        return sum(map(len, self.observed))

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        values, gradients = zip(*(objective(parameters) for objective in self.objectives), strict=True)
        return self.weight * sum(values), self.weight * np.sum(gradients, axis=0)

    def value(self, parameters: Array) -> float:
        return self.weight * sum(objective.value(parameters) for objective in self._without_gradients())

    def by_batch(self, parameters: Array, observed: Sequence[Array]) -> Array:
        """The share of each batch, as (draw, batch), for one or more draws of data shaped like the `observed`."""
        shares = [
            objective.of_each(parameters, rows.reshape(-1, rows.shape[-1])).reshape(rows.shape[:-1]).sum(axis=-1)
            for objective, rows in zip(self._without_gradients(), observed, strict=True)
        ]
        return self.weight * np.hstack(shares)

    def _without_gradients(self) -> list[Objective]:
        return [
            replace(each, model=replace(each.model, derivatives="none")) if isinstance(each.model, Ensemble) else each
            for each in self.objectives
        ]


@dataclass(frozen=True)
class Chain:
    """Everything from the parameters to the objective."""

    records: Records
    batches: Batches
    ensembles: list[Ensemble]
    """One for each experiment."""
    scored: Scored
    total: Total


def build_total(
    job: SeriesJob, run: Run, batches: Batches, scored: Scored, ensembles: Sequence[Ensemble], noise: Array
) -> Total:
    """`noise` is each quantity's. There is an ensemble for each experiment."""
    section, random = job.score, bool(ensembles[0].draws.processes)
    if not random and section.kind == "dawid-sebastiani":
        section = section.model_copy(update={"kind": "least-squares"})  # the same score, for an ensemble of one
    noise = noise * section.noise
    mapped = features.Composed(scored.features)
    everything = mapped(batches.observed)[0]
    spread, length = features.Standardised.like(everything).std, everything.shape[1]

    scenarios = job.scenarios if random else 1
    members, outputs = scenarios * len(everything) // len(batches.observed), everything[0].size

    # Noise is drawn, so that it passes through the features. Only a small ensemble needs it added exactly.
    least_squares = section.kind == "least-squares"
    exact = (
        section.is_log_density and not scored.features and (least_squares or (members < 4 * outputs and noise.all()))
    )
    level = noise if exact else np.zeros_like(spread)
    level = np.where(level > 0, level, (_NOMINAL_NOISE if least_squares else _NUGGET) * spread)
    drawn = random and noise.any() and not exact and not least_squares
    sensors = SensorNoise(noise, run.stream("noise")) if drawn else None
    if section.kind == "dawid-sebastiani" and members <= outputs + 2 and not exact:
        raise InputError(
            f"scenarios = {scenarios} cannot give the covariance of {outputs} outputs; use about "
            f"{MEMBERS_PER_OUTPUT} for each, or score fewer outputs with features.block or features.pool"
        )
    parts, positions = [], np.repeat(scored.times[:length], len(spread))
    for experiment, ensemble in zip(batches.experiments, ensembles, strict=True):
        rows = mapped(batches.observed[experiment.batches])[0].reshape(len(experiment.batches), -1, outputs)
        if len(rows := rows[~np.isnan(rows).all(axis=(1, 2))]):
            flat = rows.reshape(-1, outputs)
            score = build_score(section, flat, np.tile(level, length), positions, None if exact else members).smoothed()
            objective = Objective(ensemble, score, scenarios, run.layout, sensors, scored.features)
            parts.append((replace(objective, weight=score.batches, timings=run.timings), ensemble, rows))
    if not parts:
        raise InputError(NOTHING_TO_SCORE)
    return Total(
        [part[0] for part in parts],
        [part[1] for part in parts],
        [part[2] for part in parts],
        scenarios if random else math.inf,
    )
