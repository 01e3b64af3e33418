"""A PDE's readings near one point of the unknowns, and under the forcing that its surveys saw on average."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from parinv.base.chain import Array, Moments
from parinv.base.errors import SolveError
from parinv.base.parallel import blocks_of, on_root, stacked, summed, together
from parinv.inference.ensembles import ensemble_moments
from parinv.inference.total import by_name, parameters_of
from parinv.inference.unknowns import Space, Values
from parinv.objective import MomentObjective
from parinv.pde.condensed import CondensedWells, worthwhile_axes
from parinv.pde.newton import Slopes
from parinv.pde.noise import excess_variances
from parinv.pde.paths import FieldModel
from parinv.scores.dawid_sebastiani import DawidSebastiani, PooledBatches
from parinv.scores.marginals import solved
from parinv.scores.of_moments import ExpectedSpread, OfShape, unspanned_variance
from parinv.uncertainty.linearised import RATIOS, Adjustment, LinearTerm, Remainder, mixed, remainder_from

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator

_STEP, _SHARE, _LARGEST_GAIN = 1e-3, 1e-2, 100.0
_COLUMNS = 64


@dataclass(frozen=True)
class Readings:
    """As the default score takes them."""

    score: DawidSebastiani
    weight: float
    factors: Array
    """On the noise, at each well."""
    floor: float
    """The least noise that is assumed."""
    own: Array
    """The noise of those that have one of their own."""
    groups: int
    """So many sets of surveys have sensors of their own."""

    @property
    def count(self) -> int:
        return int(np.isfinite(self.score.observed).sum())

    @property
    def surveys(self) -> float:
        """How often a well is read."""
        return self.count / np.isfinite(self.score.observed).any(axis=0).sum()


class FieldLinearisation:
    """It is a `Linearisation`. Whatever takes solves is worked out when it is first needed."""

    def __init__(
        self, simulator: "FieldSimulator", model: FieldModel, read: Readings, space: Space, point: Array
    ) -> None:
        self._simulator, self._model, self._read, self._run = simulator, model, read, simulator.run
        self.space, self.point, self.values = space, point, space.values(point)
        self.moments = self._moments_at(self.values)
        noise = max(simulator.noise.size(self.values), read.floor)
        unspanned = unspanned_variance(self.moments.covariance, simulator.scenarios, noise)
        self.unspanned = self._run.layout.world.bcast(unspanned)
        self.pull = np.zeros(len(self.moments.mean))
        """The covariance of the forcing with a reading, times this, is the forcing that it is linearised under."""
        self.shapes = {1.0: self.moments.covariance}
        """The ensemble's covariance, for rising ratios of the forcing's length to that here."""

    def fitted(self, adjustment: Adjustment) -> None:
        seen, misfit, covariance, _ = self.pooled(adjustment.remainder, adjustment.statistics)
        pull = solved(covariance + adjustment.remainder.shared[np.ix_(seen, seen)], misfit)
        self.pull[seen] = pull / (self._read.weight * self._read.surveys * self._read.groups)

    @property
    def readings(self) -> int:
        return self._read.count

    @cached_property
    def jacobian(self) -> Array:
        """The gain's effect on that forcing is left to the covariance."""
        return self._slopes.variables - self._seen[1][:, None] * self.gains[:1].sum(axis=0)

    @property
    def rises(self) -> Array:
        return self._slopes.rises

    @cached_property
    def gram(self) -> Array:
        """The covariance that the priors give the readings."""
        return summed(self.space.comm, self.jacobian @ self.jacobian.T)

    @cached_property
    def gains(self) -> Array:
        if not self.moments.covariance.any():
            return np.empty((0, len(self.point)))
        slope, names = Moments(0 * self.pull, self._widening), self._simulator.parameters
        _, gradient = self._objective(lambda _: (0.0, slope))(parameters_of(names, self.values))
        gain, mean = self._pulled_back(self.point, names, gradient[None]), self._model.forcing.mean
        if not (isinstance(mean, str) and self.space.scalars[mean].factor):
            return gain
        return np.vstack([gain, gain + self.space.pull_back(self.point, {mean: 1 / self.values[mean][None]})])

    def prepare(self, statistics: Collection[str]) -> None:
        length = self._model.forcing.length_name
        if not length or length not in statistics or len(self.shapes) > 1:
            return
        table = dict(self.shapes)
        for ratio in RATIOS[RATIOS != 1]:
            self._run.pause()
            with suppress(SolveError):  # the neighbours stand in
                table[ratio] = self._moments_at({**self.values, length: ratio * self.values[length]}).covariance
        self.shapes = dict(sorted(table.items()))

    def stretch(self, statistics: Values) -> float:
        return self._ratio(self._model.forcing.length_name, statistics)

    def forcing_size(self, statistics: Values, gains: Sequence[float]) -> float:
        return math.exp(min(sum(gains[:1]), _LARGEST_GAIN)) * self._ratio(self._model.forcing.size_name, statistics)

    def growth(self, gains: Sequence[float]) -> Array:
        gain = sum(gains[-1:])
        return (math.expm1(min(gain, _LARGEST_GAIN)) - gain) * self._slopes.mean_forcing if gain else 0 * self.pull

    def variances(self, remainder: Remainder, statistics: Values, gains: Sequence[float] = ()) -> Array:
        """Of what each reading has by itself."""
        read = self._read
        noise = np.maximum(self._simulator.noise.size(statistics) * read.factors, read.floor) + read.own
        return noise**2 + remainder.excess + self.forcing_size(statistics, gains) ** 2 * self.unspanned

    def beside(self, remainder: Remainder, statistics: Values, gains: Sequence[float] = ()) -> Array:
        """The covariance that a survey's readings have beside the ensemble's."""
        covariance = self.forcing_size(statistics, gains) ** 2 * remainder.own
        covariance.flat[:: len(covariance) + 1] += self.variances(remainder, statistics, gains)
        return covariance

    def pooled(self, remainder: Remainder, statistics: Values, gains: Sequence[float] = ()) -> PooledBatches:
        shape = mixed(self.stretch(statistics), [*self.shapes], [*self.shapes.values()])
        mean = self.moments.mean + remainder.bias + self.growth(gains)
        moments = Moments(mean, self.forcing_size(statistics, gains) ** 2 * shape)
        return self._score(remainder, statistics, gains).pooled(moments, self._read.weight)

    def condensed(self, remainder: Remainder, statistics: Values) -> tuple[LinearTerm, Remainder]:
        (variances, axes), read = self._principal, self._read
        least, patterns = self.variances(remainder, statistics).min(), read.score.patterns()
        count = worthwhile_axes(variances * read.weight * read.surveys / least, len(patterns)) if least else None
        if not (count := self._run.layout.world.bcast(count)):
            return self, remainder
        few = CondensedWells(self, remainder, axes[:, -count:].T.copy(), patterns, read.weight)
        return few, few.remainder

    def spread(self, remainder: Remainder) -> MomentObjective | None:
        """The Jacobian has all that the surveys' mean tells, and the gain has the size of their scatter."""
        if not (self._read.surveys > 1 and self.moments.covariance.any()):
            return None
        batches = [(self._read.weight * (self._read.surveys - 1), self.beside(remainder, self.values))]
        return self._objective(OfShape(ExpectedSpread(self.moments.covariance, batches), self._widening))

    def departure(self, values: Values, step: Array) -> Array:
        gains, linear = (summed(self.space.comm, rows @ step) for rows in (self.gains, self.jacobian))
        with together(self._run.layout.across):
            [outputs] = self._outputs(values, math.exp(-gains[:1].sum()) * self._seen_forcing[None])
        return outputs - self._seen[0] - linear - self.growth(gains.tolist())

    def remainder(self, steps: Array) -> Remainder:
        """A draw at which the equation has no solution is left out. The groups divide the draws."""
        layout, steps, rows = self._run.layout, np.vstack([steps, -steps]), []
        linear, own = summed(self.space.comm, steps @ self.jacobian.T), layout.share(len(steps))
        self._run.progress.update(f"solving at {len(steps)} draws from the posterior")
        others = self._amplitudes * self._run.stream.child("other forcing").normal(own, self._model.modes)
        forcings = self._seen_forcing + np.vstack([np.zeros(self._model.modes), others])
        with together(layout.across):
            # As the paths have them, so that the remainder also holds what is beyond the forcing's first order.
            parameters = parameters_of(self._simulator.forms.names, self.values)
            seen, *besides = self._model.sensors.read(self._simulator.system.modelled(parameters, forcings))
        for number, beside, forcing in zip(own, besides, forcings[1:], strict=True):
            point = (self.point + steps[number]).clip(self.space.box.low, self.space.box.high)
            with suppress(SolveError):
                moved, other = self._outputs(self.space.values(point), np.array([forcings[0], forcing]), is_rough=True)
                rows.append([moved - seen - linear[number], (other - moved) - (beside - seen)])
        errors, interplay = np.moveaxis(stacked(layout.across, np.reshape(rows, (-1, 2, len(seen)))), 1, 0)
        found = remainder_from(errors, self._unseen_share() ** 0.5 * interplay, *self._principal)
        if self._simulator.noise.name and self.pull.any():
            covariance = self.moments.covariance + self.beside(found, self.values)
            found = found._replace(excess=excess_variances(self._read.score.observed, covariance))
        return layout.world.bcast(found)

    def bending(self, remainder: Remainder, weights: Array, steps: Array) -> Sequence[Array]:
        """The forcing that the wells saw is as uncertain as the unknowns, and scales the Jacobian as they do.

        So the readings' covariance bends too. Where both are uncertain the two parts are large, and nearly cancel.
        """
        score, size = self._score(remainder, self.values), len(self.point)
        seen, _, covariance, _ = score.pooled(self.moments, self._read.weight)
        gains = _STEP * summed(self.space.comm, steps @ self.gains.T)
        slopes = np.hstack([self.jacobian, self.rises])
        total = -weights.sum(axis=0) @ slopes
        total[:size] -= weights @ self._slopes.mean_forcing @ gains[:, -1:] @ self.gains[-1:]  # `growth` has that part
        self._run.progress.update(f"solving for the curvature along {len(steps)} directions")

        def along(number: int) -> Array:
            own, point, gain = weights[number], self.point + _STEP * steps[number], gains[number, :1].sum()
            values, drift = self.space.values(point), np.zeros(len(seen))
            if len(self.gains):
                moved = math.exp(-2 * gain) * self._moments_at(values, is_alone=True).covariance
                drift = (
                    score.pooled(Moments(self.moments.mean, moved), self._read.weight).covariance - covariance
                ) @ own[seen]
            return np.append(drift, self._slopes_of(own, point, values, math.exp(-gain)))

        across, shares = self._run.layout.across, self._run.in_turns(len(steps), along)
        drift, bent = np.split(summed(across, sum(shares, np.zeros(len(seen) + len(total)))), [len(seen)])
        total += bent - solved(covariance + remainder.shared[np.ix_(seen, seen)], drift) @ slopes[seen]
        return np.split(across.bcast(total) / (_STEP * len(steps)), [size])

    @cached_property
    def _slopes(self) -> Slopes:
        forms, sensors, layout, blocks = self._simulator.forms, self._model.sensors, self._run.layout, []
        parameters, forcing, size = parameters_of(forms.names, self.values), self._seen_forcing, len(self.point)
        self._run.pause()
        with together(layout.across), self._simulator.system.linearised(parameters, forcing) as slopes_of:
            for block in blocks_of(layout.share(len(sensors)), _COLUMNS):
                self._run.progress.update(f"linearising at well {block.stop:,} of {len(layout.share(len(sensors))):,}")
                own, effects, rises = slopes_of(sensors.unit_loads(block))
                blocks.append(np.hstack([self._pulled_back(self.point, forms.names, own), effects[:, None], rises]))
        whole = stacked(layout.across, np.vstack([np.empty((0, size + 1 + len(forms.boundaries.names))), *blocks]))
        return Slopes(whole[:, :size], whole[:, size], whole[:, size + 1 :])

    @cached_property
    def _principal(self) -> tuple[Array, Array]:
        """The rising variances that the priors and the forcing give the readings, and a column for the axis of each."""
        covariance = self.gram + self.moments.covariance
        return on_root(self._run.layout.world, lambda: np.linalg.eigh(covariance))

    @cached_property
    def _widening(self) -> Array:
        """Of one survey, the unknowns absorb as much as their priors allow, so that one counts for less."""
        rows, surveys = self._slopes.variables, self._read.surveys
        beside = self.beside(Remainder.none(len(self.pull)), self.values)
        absorbed = surveys * summed(self.space.comm, rows @ rows.T)
        batches = [(1.0, beside + absorbed), (surveys - 1, beside)]
        return ExpectedSpread(self.moments.covariance, batches[: 1 + (surveys > 1)]).widening()

    @cached_property
    def _amplitudes(self) -> Array:
        forcing = self._model.forcing
        return forcing.amplitudes(parameters_of(forcing.statistics, self.values))

    @cached_property
    def _seen_forcing(self) -> Array:
        """Its coefficients, as a mix of the ensemble's members."""
        model, layout, count = self._model, self._run.layout, self._simulator.scenarios
        total = np.zeros(model.modes)
        if not (self.pull.any() and model.modes):
            return total
        with together(layout.world):
            simulation = model.at(parameters_of(self._simulator.parameters, self.values))
        with together(layout.world):
            for block in blocks_of(layout.share(count), model.block_size):
                shares = 1 / count + (simulation.forward(block) - self.moments.mean) @ self.pull / max(count - 1, 1)
                total += shares @ model.stream.normal(block, model.modes)
        return self._amplitudes * layout.across.bcast(summed(layout.across, total))

    @cached_property
    def _seen(self) -> tuple[Array, Array]:
        with together(self._run.layout.across):
            return self._outputs_and_effect(self.values, 1.0)

    def _outputs_and_effect(self, values: Values, factor: float) -> tuple[Array, Array]:
        """Under so many times that forcing; and their derivative in the logarithm of the factor."""
        outputs, less, more = self._outputs(values, np.outer([1, 1 - _SHARE, 1 + _SHARE], factor * self._seen_forcing))
        return outputs, (more - less) / (2 * _SHARE)

    def _unseen_share(self) -> float:
        """Of the variance of a survey's forcing, what it has beside the one that is linearised under."""
        covariance, surveys = self.moments.covariance, self._read.surveys
        if not (self.pull.any() and covariance.any()):
            return 1.0
        seen, _, noise, _ = self.pooled(Remainder.none(len(covariance)), self.values)
        told = np.vdot(covariance[seen], solved(noise + self.gram[np.ix_(seen, seen)], covariance[seen]))
        return max(1 - told / surveys**2 / np.trace(covariance), 0.0)

    def _outputs(self, values: Values, forcings: Array, is_rough: bool = False) -> Array:
        """For each row of coefficients. The group works by itself."""
        parameters = parameters_of(self._simulator.forms.names, values)
        return self._model.sensors.read(self._simulator.system.states(parameters, forcings, is_rough))

    def _slopes_of(self, weights: Array, point: Array, values: Values, factor: float) -> Array:
        """weights · (Jacobian, rises) at another point, with this factor on the forcing. The group works by itself."""
        forms, sensors = self._simulator.forms, self._model.sensors
        _, effect = self._outputs_and_effect(values, factor)

        loads, parameters = sensors.spread(weights[None]), parameters_of(forms.names, values)
        with self._simulator.system.linearised(parameters, factor * self._seen_forcing) as slopes_of:
            own, _, rises = slopes_of(loads)
        own = self._pulled_back(point, forms.names, own) - weights @ effect * self.gains[:1].sum(axis=0)
        return np.append(own, rises)

    def _score(self, remainder: Remainder, statistics: Values, gains: Sequence[float] = ()) -> DawidSebastiani:
        return self._read.score.with_noise(self.beside(remainder, statistics, gains))

    def _objective(self, rule: Callable[[Moments], tuple[float, Moments]]) -> MomentObjective:
        return MomentObjective(self._model, rule, self._simulator.scenarios, self._run.layout, self._run.timings)

    def _moments_at(self, values: Values, is_alone: bool = False) -> Moments:
        model, layout = (self._model.alone(), self._run.layout.alone()) if is_alone else (self._model, self._run.layout)
        return ensemble_moments(
            model, parameters_of(self._simulator.parameters, values), self._simulator.scenarios, layout
        )

    def _ratio(self, name: str | None, statistics: Values) -> float:
        return statistics[name][0] / self.values[name][0] if name else 1.0

    def _pulled_back(self, point: Array, names: Sequence[str], gradients: Array) -> Array:
        return self.space.pull_back(point, by_name(names, self.values, gradients))
