"""Ambient records beside the exact statistics of a grid's small fluctuations, with the case itself as a guess."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from parinv.base.chain import Array
from parinv.base.notes import Note
from parinv.base.parallel import on_root, summed, together
from parinv.data.records import Records
from parinv.dynamics.oscillations import Oscillations
from parinv.grid import inertia_prior, modes
from parinv.grid.ambient_records import AmbientRecords
from parinv.grid.ambient_score import MOST_DIRECTIONS, AmbientAt, AmbientScore, Unknowns
from parinv.grid.ambient_settings import Ambient
from parinv.grid.fluctuations import Fluctuations
from parinv.grid.levels import Levels
from parinv.grid.linear import LinearGrid
from parinv.grid.pmus import USUAL_NOISE
from parinv.grid.tolerances import guessed_values
from parinv.inference.total import by_name, parameters_of
from parinv.inference.unknowns import Scalar, Space, Values
from parinv.problem.roles import Against, Informative
from parinv.series.comparison import AGAINST, SeriesComparison
from parinv.series.method import scanned
from parinv.series.simulator import SeriesSimulator
from parinv.storage.results import Result
from parinv.uncertainty.posterior import Posterior
from parinv.uncertainty.verification import MEMBERS, Trial

CASE = "case"
_LEAST_DECAY = 0.02
"""In 1/s: a damping ratio of 0.3% at 1 Hz. No real swing has less."""
_LEAST_NOISE = 1e-2
"""Relative to a series' spread. Below it, the score would weigh what is not linear in the grid's response."""
_BLURS: tuple[float, ...] = (1.0, 0.2, 0.04)
"""Likewise, of a noise that the first rounds add to records and model. Sharp records would trap a fit far from them."""
_ROUGHLY, _CLOSELY = 25.0, 0.25
"""Factors on the tolerance for each unknown, in those rounds and in the last."""
_MOVED = 2.0
"""In standard errors."""
_MOST_JUDGED, _EXCESS = 3000, 0.15
"""Entries of the score; and the share by which their mean square may pass 1, beyond chance."""


@dataclass(frozen=True)
class AmbientSimulator(SeriesSimulator):
    """It makes records with the whole model, and compares them with the linearised one."""

    ambient: Ambient = field(kw_only=True)

    @property
    def names(self) -> Sequence[str]:
        return [*self.setup.names, *self.guesses]

    @cached_property
    def guesses(self) -> Mapping[str, Scalar]:
        return self.ambient.guesses(self.setup.problem.guesses_of(self.setup.term))

    def compared(self, data: Records) -> "AmbientComparison":  # type: ignore[override]
        return AmbientComparison(self, data)


@dataclass(frozen=True)
class _White:
    """A `Block` of standard normal numbers."""

    mean: Array
    keys = None

    def colour(self, block: Array) -> Array:
        return block

    whiten_gradients = colour


class AmbientComparison(Informative):
    objective: AmbientScore
    _unexplained = 0.0
    """What the values of the case that are not fitted add to the mean square of the misfits."""

    def __init__(self, simulator: AmbientSimulator, records: Records) -> None:
        setup, ambient, run = simulator.setup, simulator.ambient, simulator.setup.run
        self._simulator, self._setup, self._run, self.names = simulator, setup, run, [*simulator.names, CASE]
        with together(run.layout.world):
            self._records = found = AmbientRecords.of(setup, records, ambient.features)
            meters = {name: ambient.meters[name] for name in found.quantities}
            with run.timings.phase("compilation"):
                linear = LinearGrid(
                    ambient.grid, ambient.starts, [*meters.values()], ambient.noisy, ambient.frequency_lag
                )
            first = linear.at(linear.start)
            levels = Levels(records.columns, meters, ambient.grid, first)
        decay = max(_LEAST_DECAY - on_root(run.layout.world, lambda: modes.least_decay(Oscillations(first.network))), 0)
        unknowns, scalars = self._unknowns(linear), {**setup.problem.scalars, **simulator.guesses}
        starts = np.array([scalars[name].first for name in simulator.names])
        scales, noise = np.array([each.scale for each in meters.values()]), found.filters.of_noise(1)[0]
        noise *= (unknowns.fixed + unknowns.placing @ starts)[-2 * len(meters) : -len(meters)] ** 2
        floor = np.eye(found.length, 1) * (_LEAST_NOISE**2 * np.nanvar(found.values, axis=(0, 1)) - noise).clip(0)
        model = Fluctuations(linear, found.filters, scales, found.length, decay, floor, run.layout)
        start, weight = np.append(starts, np.zeros(len(unknowns.case) + 1)), setup.term.score.weight or 1.0
        self.objective = AmbientScore(model, unknowns, found.innovations(), levels, self._ties(), start, weight)
        if len(unknowns.case) > MOST_DIRECTIONS:
            with run.progress.task("finding the values of the case that the records see"):
                self.objective = self.objective.narrowed(start, setup.stream.child("probes"))
        self._start = start[: len(starts) + (size := self.objective.unknowns.basis.shape[1] + 1)]
        self.method = None if simulator.treatment.method is scanned else simulator.treatment.method
        self.blocks = {CASE: _White(np.zeros(size))}
        self._plain, self._blurs, self.priors = self.objective, _BLURS, {}
        sides = 16 * len(meters) * (2 * linear.network.ports + linear.network.noises) * len(self.objective.rule.angles)
        self.further_bytes = sides / run.layout.groups + 8.0 * len(self._start) * self.objective.innovations.entries

    def renewed(self, values: Values, stage: str) -> Self:
        other, score = copy(self), self._plain
        if self._blurs:
            score = score.blurred(*self._records.blurred(self._blurs[0]))
        other.objective, other.is_final = score.resolved(parameters_of(self.names, values)), not self._blurs
        other._blurs, other.looseness = (
            self._blurs[1:],
            1 + len(self._start) ** 0.5 * (_ROUGHLY if self._blurs else _CLOSELY),
        )
        return other

    def given(self, space: Space, point: Array, best_fit: Values | None = None) -> Self:
        """A fit that ended early is reported without the blur."""
        other = copy(self)
        other.objective = self.objective if self.is_final else self._plain
        return other

    def curvature(self, space: Space, point: Array) -> Array:
        values = space.values(point)
        information, self._strays, self._unexplained = self._at(values).information(self._run.pause)
        sizes = np.sqrt(information.diagonal()).clip(1e-150)
        curvatures, axes = self._run.layout.world.bcast(np.linalg.eigh(information / sizes / sizes[:, None]))
        return space.pull_back(point, by_name(self.names, values, (axes * np.sqrt(curvatures.clip(0))).T * sizes))

    def rivals(self, space: Space, point: Array) -> Sequence[Array]:
        values, score, points = space.values(point), self.objective, []
        inertias = {self.names[column]: values[self.names[column]][0] for column in score.tied.tolist()}
        machines = self._simulator.ambient.grid.machines
        for other in (
            *inertia_prior.tamed(inertias, score.centres, score.ties),
            *inertia_prior.exchanged(inertias, machines),
        ):
            before, after = parameters_of(list(other), values), np.array(list(other.values()))
            slopes = space.pull_back(point, dict(zip(other, np.eye(len(other))[..., None], strict=True)))
            step = (before * np.log(after / before) / summed(space.comm, np.sum(slopes**2, axis=1))) @ slopes
            points.append((point + step).clip(space.box.low, space.box.high))
        return points

    def strays(self, space: Space, point: Array) -> Array:
        return space.pull_back(point, by_name(self.names, space.values(point), self._strays))

    def describe(self, result: Result) -> None:
        found, score = self._records, self.objective
        result.summary |= {
            "batches": len(found.values),
            "scored_rows": score.innovations.rows,
            "scored_outputs": len(found.names),
            "frequencies": len(score.rule.angles),
            "features": found.features.model_dump(exclude_none=True),
        }
        sizes = {"series": len(found.names), "guessed": len(score.unknowns.case), "most": MOST_DIRECTIONS}
        seconds = {"block": found.filters.block, "past": found.filters.block * (found.length - 1)}
        result.note("grid.innovations", source=found.records.source, **sizes, **seconds)
        if levels := {name: USUAL_NOISE[name] for name in self._setup.sensors}:
            result.note("grid.unstated_noise", levels=levels, is_fitted=True)
        if score.model.decay:
            result.note("grid.undamped")
        self._setup.add_records(result, found.records)
        result.note("series.unused", names=found.records.ignored)
        result.note("series.gaps", share=np.isnan(found.values).mean())

    def report(self, result: Result, values: Values, posterior: Posterior | None) -> None:
        unknowns = self.objective.unknowns
        if not len(case := unknowns.case):
            return
        shifts, left = unknowns.shifts(parameters_of(self.names, values)), np.full(len(case), np.nan)
        if posterior:
            gradients = posterior.space.pull_back(posterior.point, {CASE: np.eye(len(values[CASE]))[:-1]})
            told = unknowns.basis @ (np.eye(len(gradients)) - posterior.covariance(gradients))
            left = (1 - (unknowns.basis * told).sum(axis=1)).clip(0)
        estimates = case["value"] * np.exp(case["tolerance"] * shifts)
        table = result.tables[CASE] = pd.DataFrame(
            {
                "name": case["name"],
                "in the files": case["value"],
                "tolerance": case["tolerance"],
                "estimate": estimates,
                "standard error": estimates.abs() * case["tolerance"] * np.sqrt(left),
                "moved": shifts**2 > _MOVED**2 * left,
            }
        )
        moved = table.iloc[np.argsort(-(shifts**2) / left, kind="stable")].query("moved")
        result.note("grid.moved", values=moved[["name", "in the files", "estimate"]].to_numpy().tolist())

    def predict(self, result: Result, values: Values, posterior: Posterior | None, held_out: Records | None) -> None:
        hertz, observed = self._records.densities()
        before = self._plain.at(self._start).fluctuations.densities(hertz)
        at = self._at(values)
        found = {"hertz": hertz, "observed": observed, "before": before, "fitted": at.fluctuations.densities(hertz)}
        result.arrays["densities/names"] = self._records.names
        result.arrays |= {f"densities/{name}": each for name, each in found.items()}

        def covariance(gradients: Array) -> Array:
            assert posterior
            rows = by_name(self.names, values, at.from_numbers(gradients))
            return posterior.covariance(posterior.space.pull_back(posterior.point, rows)) + at.left_out(gradients)

        with together(self._run.layout.world):
            table = modes.mode_table(Oscillations(at.fluctuations.grid.network), covariance if posterior else None)
        if len(table):
            result.tables["modes"] = table
            result.note("grid.swing", mode=table.iloc[table["damping %"].argmin()].tolist())

    def trial(self, values: Values, posterior: Posterior | None, data: Records, against: Against) -> Trial | None:
        """Any variance can be fitted, so it is the correlations that are judged: each series' with all the past."""
        lags, found, stream = self._at(values).fluctuations.lags, self._records, self._setup.stream.child("trial")
        with together(self._run.layout.world):
            score = self.objective.innovations if data is found.records else found.like(self._setup, data).innovations()
            misfits = score.at(lags).misfits() / math.sqrt(1 + self._unexplained)
        excess = float(np.mean(misfits**2)) - 1
        is_beyond = against != "truth" and excess > _EXCESS + 4 * math.sqrt(2 / len(misfits))
        some = misfits[None, :: 1 + len(misfits) // _MOST_JUDGED]
        doubts = [Note("grid.correlations", {"excess": excess})] * is_beyond
        members = stream.normal(range(MEMBERS), some.size)
        return Trial(f"the correlations in {AGAINST[against]}", members, some, doubts=doubts)

    def forecaster(self, data: Records, values: Values) -> tuple[pd.DataFrame, Callable[[Array, int], Array]]:
        """By the whole model, with the case as it stands."""
        setup = self._setup
        table, outputs = SeriesComparison(setup, self._records.records, self._simulator.treatment).forecaster(
            data, values
        )
        return table, lambda parameters, number: outputs(parameters[: len(setup.names)], number)

    def _at(self, values: Values) -> AmbientAt:
        return self.objective.at(parameters_of(self.names, values))

    def _unknowns(self, linear: LinearGrid) -> Unknowns:
        setup, ambient, names = self._setup, self._simulator.ambient, self._simulator.names
        channels, count = [setup.quantities.index(name) for name in self._records.quantities], len(linear.start)
        noise = setup.noise[channels] * setup.term.score.noise
        fixed = np.concatenate([linear.start, ambient.statistics, noise, 0 * noise])
        placing = sparse.lil_array((len(fixed), len(names)))
        for column, name in enumerate(names):
            if name in setup.sensors:
                placing[count + 2 : -len(noise), [column]] = setup.sensors[name][channels][:, None]
            elif name in linear.places:
                placing[linear.places[name], column] = 1.0
            else:
                placing[count:, [column]] = ambient.placing(name, self._records.quantities, noise)[:, None]
        fixed[placing.nonzero()[0]] = 0.0
        case = guessed_values(linear, ambient.tolerances, ambient.stated)
        return Unknowns(
            fixed, placing.tocsr(), case, sparse.eye_array(len(case), format="csr"), np.empty((len(case), 0))
        )

    def _ties(self) -> Array:
        grid, names = self._simulator.ambient.grid, self._simulator.names
        areas = {f"H_{each.label}": grid.case.buses[each.generator.bus].area for each in grid.machines}
        tied = [column for column, name in enumerate(names) if name in areas]
        ties = np.zeros((len(tied), len(names)))
        ties[:, tied] = inertia_prior.ties([areas[names[column]] for column in tied])
        return ties
