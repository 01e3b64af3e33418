"""A PDE's readings near one point of the unknowns."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from parinv.base.chain import Array, Moments
from parinv.base.errors import SolveError
from parinv.base.parallel import summed, together
from parinv.inference.ensembles import ensemble_moments
from parinv.inference.total import by_name, parameters_of
from parinv.inference.unknowns import Space, Values
from parinv.objective import MomentObjective
from parinv.pde.paths import FieldModel
from parinv.scores.dawid_sebastiani import DawidSebastiani, Pooled
from parinv.scores.marginals import solved
from parinv.scores.of_moments import ExpectedSpread, unspanned_variance
from parinv.uncertainty.linearised import RATIOS, Remainder, covariances_like, mixed

if TYPE_CHECKING:
    from parinv.pde.simulator import FieldSimulator

_STEP, _LARGEST_GAIN = 1e-3, 100.0
_WILD = 3.0
"""A draw counts for no more than so many times the median one: the readings would rule it out."""


@dataclass(frozen=True)
class Readings:
    """As the default score takes them."""

    score: DawidSebastiani
    weight: float
    factors: Array
    """On the noise, at each well."""
    floor: float
    """The least noise that is assumed."""


class FieldLinearisation:
    """It is a `Linearised`. Whatever takes solves is worked out when it is first needed."""

    def __init__(
        self, simulator: "FieldSimulator", model: FieldModel, scenarios: int, read: Readings, space: Space, point: Array
    ) -> None:
        self._simulator, self._model, self._scenarios, self._read = simulator, model, scenarios, read
        self.space, self.point, self.values, self._run = space, point, space.values(point), simulator.run
        self.moments = self._moments_at(self.values)
        noise = max(simulator.noise.size(self.values), read.floor)
        self.unspanned = self._run.layout.world.bcast(unspanned_variance(self.moments.covariance, scenarios, noise))
        self._ratios, self._covariances = [1.0], [self.moments.covariance]

    def of(self, read: Readings) -> Self:
        """The same solves, for other readings of the same wells."""
        other = copy(self)
        other._read = read
        return other

    @property
    def readings(self) -> int:
        return int(np.isfinite(self._read.score.observed).sum())

    @property
    def jacobian(self) -> Array:
        return self.sensitivities[0]

    @property
    def rises(self) -> Array:
        """How the readings follow a rise of each fixed boundary."""
        return self.sensitivities[2]

    @cached_property
    def sensitivities(self) -> Sequence[Array]:
        """Of each reading under the mean forcing: to the variables, to a factor on that forcing, and to a rise of each boundary."""
        forms = self._simulator.forms

        def rows(loads: Array, adjoints: Array) -> Array:
            own = self._pulled_back(self.point, forms.names, forms.sensitivities(loads, adjoints))
            return np.hstack(
                [own, forms.effects_of_mean(adjoints)[:, None], forms.boundary_sensitivities(loads, adjoints)]
            )

        self._run.pause()
        self._run.progress.update(f"linearising at {len(self._model.sensors):,} wells")
        whole = self._model.jacobian(parameters_of(self._simulator.parameters, self.values), rows)
        return np.split(whole, [len(self.point), len(self.point) + 1], axis=1)

    @cached_property
    def gram(self) -> Array:
        """The covariance that the priors give the readings."""
        return summed(self.space.comm, self.jacobian @ self.jacobian.T)

    @cached_property
    def gains(self) -> Array:
        if not self.moments.covariance.any():
            return np.empty((0, len(self.point)))
        none = Remainder.none(len(self.gram))
        slope, names = Moments(none.bias, self._expected(none).widening()), self._simulator.parameters
        _, gradient = self._objective(lambda _: (0.0, slope))(parameters_of(names, self.values))
        gain, mean = self._pulled_back(self.point, names, gradient[None]), self._model.forcing.mean
        if not (isinstance(mean, str) and self.space.scalars[mean].factor):
            return gain
        return np.vstack([gain, gain + self.space.pull_back(self.point, {mean: 1 / self.values[mean][None]})])

    def prepare(self, statistics: Collection[str]) -> None:
        length = self._model.forcing.length_name
        if not length or length not in statistics or len(self._ratios) > 1:
            return
        table = {1.0: self.moments.covariance}
        for ratio in RATIOS[RATIOS != 1]:
            self._run.pause()
            with suppress(SolveError):  # the neighbours stand in
                table[ratio] = self._moments_at({**self.values, length: ratio * self.values[length]}).covariance
        self._ratios = sorted(table)
        self._covariances = [table[ratio] for ratio in self._ratios]

    def forcing_size(self, statistics: Values, gains: Sequence[float]) -> float:
        return math.exp(min(sum(gains[:1]), _LARGEST_GAIN)) * self._ratio(self._model.forcing.size_name, statistics)

    def beside(self, remainder: Remainder, statistics: Values, gains: Sequence[float] = ()) -> Array:
        """The covariance that a survey's readings have beside the ensemble's."""
        growth, read = self.forcing_size(statistics, gains) ** 2, self._read
        noise = np.maximum(self._simulator.noise.size(statistics) * read.factors, read.floor)
        covariance = growth * remainder.own
        covariance.flat[:: len(noise) + 1] += noise**2 + growth * self.unspanned
        return covariance

    def pooled(self, remainder: Remainder, statistics: Values, gains: Sequence[float] = ()) -> Pooled:
        shape = mixed(self._ratio(self._model.forcing.length_name, statistics), self._ratios, self._covariances)
        mean = self.moments.mean + remainder.bias + self.growth(gains)
        moments = Moments(mean, self.forcing_size(statistics, gains) ** 2 * shape)
        return self._score(remainder, statistics, gains).pooled(moments, self._read.weight)

    def spread(self, remainder: Remainder) -> MomentObjective | None:
        return self._objective(self._expected(remainder)) if self.moments.covariance.any() else None

    def remainder(self, steps: Array) -> Remainder:
        """A draw at which the equation has no solution is left out. The groups divide the draws."""
        layout, comm, steps = self._run.layout, self.space.comm, np.vstack([steps, -steps])
        linear = summed(comm, steps @ self.jacobian.T)
        own = layout.share(len(steps))
        self._run.progress.update(f"solving at {len(steps)} draws from the posterior")
        mean, effects = self._outputs(self.values, own)
        rows = []
        for number, effect in zip(own, effects, strict=True):
            with suppress(SolveError):
                moved, [other] = self._outputs(
                    self.space.values(self._inside(steps[number])), range(number, number + 1)
                )
                rows.append([moved - mean - linear[number], other - effect])
        if not (rows := layout.across.allreduce(rows)):
            return Remainder.none(len(mean))
        errors, interplay = map(_tamed, np.moveaxis(rows, 1, 0))
        bias, pattern = errors.mean(axis=0), self.gram + self.moments.covariance
        return layout.world.bcast(Remainder(bias, *covariances_like(pattern, [errors - bias, interplay])))

    def bending(self, remainder: Remainder, weights: Array, steps: Array) -> Sequence[Array]:
        """The forcing that the wells saw is as uncertain as the unknowns, and scales the Jacobian as they do.

        So the readings' covariance bends too. Where both are uncertain the two parts are large, and nearly cancel.
        """
        score, size = self._score(remainder, self.values), len(self.point)
        seen, _, covariance, _ = score.pooled(self.moments, self._read.weight)
        gains, drift = summed(self.space.comm, steps @ self.gains.T), np.zeros(len(seen))
        slopes = np.hstack([self.jacobian, self.rises])
        total = -weights.sum(axis=0) @ slopes
        total[:size] -= _STEP * (weights @ self._effect) @ gains[:, -1:] @ self.gains[-1:]  # `growth` has that part
        for number, (own, step, gain) in enumerate(zip(weights, _STEP * steps, _STEP * gains, strict=True)):
            self._run.pause()
            self._run.progress.update(f"solving for the curvature along direction {number + 1} of {len(steps)}")
            values = self.space.values(self.point + step)
            if len(gain):
                moved = Moments(self.moments.mean, math.exp(-2 * gain[0]) * self._moments_at(values).covariance)
                drift += (score.pooled(moved, self._read.weight).covariance - covariance) @ own[seen]
            with together(self._run.layout.across):
                total += self._slopes_of(own, self.point + step, values)
        total -= solved(covariance + remainder.shared[np.ix_(seen, seen)], drift) @ slopes[seen]
        return np.split(self._run.layout.across.bcast(total) / (_STEP * len(steps)), [size])

    def growth(self, gains: Sequence[float]) -> Array:
        gain = sum(gains[-1:])
        return (math.expm1(min(gain, _LARGEST_GAIN)) - gain) * self._effect

    @cached_property
    def _paths(self) -> tuple[FieldModel, FieldModel]:
        return self._simulator.lone_paths(self._model.sensors)

    @property
    def _effect(self) -> Array:
        """Of the mean forcing."""
        return self.sensitivities[1][:, 0]

    def _slopes_of(self, weights: Array, point: Array, values: Values) -> Array:
        """The gradient of weights · readings under the mean forcing, in the variables and then the boundaries."""
        forms, calm = self._simulator.forms, self._paths[0]
        simulation = calm.at(parameters_of(forms.names, values))
        simulation.pull_back(range(1), weights[None])
        own = self._pulled_back(point, forms.names, simulation.gradient()[None])
        adjoint = forms.adjoint.dat.data_ro.reshape(1, -1)
        return np.append(own, forms.boundary_sensitivities(calm.sensors.spread(weights[None]), adjoint))

    def _score(self, remainder: Remainder, statistics: Values, gains: Sequence[float] = ()) -> DawidSebastiani:
        return self._read.score.with_noise(self.beside(remainder, statistics, gains))

    def _outputs(self, values: Values, scenarios: range) -> tuple[Array, Array]:
        """Under the mean forcing, and what each of these scenarios adds."""
        (calm, random), simulator = self._paths, self._simulator
        [mean] = calm.at(parameters_of(simulator.forms.names, values)).forward(range(1))
        if not (random.modes and scenarios):
            return mean, np.zeros((len(scenarios), len(mean)))
        parameters = np.append(
            parameters_of(simulator.forms.names, values), parameters_of(random.forcing.statistics, self.values)
        )
        return mean, random.at(parameters).forward(scenarios) - mean

    def _inside(self, step: Array) -> Array:
        return (self.point + step).clip(self.space.box.low, self.space.box.high)

    def _expected(self, remainder: Remainder) -> ExpectedSpread:
        """Of one survey, the unknowns absorb as much as their priors allow."""
        beside = self.beside(remainder, self.values)
        surveys = self.readings / (~np.isnan(self._read.score.observed).all(axis=0)).sum()
        batches = [(1.0, beside + surveys * (self.gram + remainder.shared)), (surveys - 1, beside)]
        return ExpectedSpread(self.moments.covariance, [(self._read.weight * n, each) for n, each in batches if n])

    def _objective(self, rule: Callable[[Moments], tuple[float, Moments]]) -> MomentObjective:
        return MomentObjective(self._model, rule, self._scenarios, self._run.layout, self._run.timings)

    def _moments_at(self, values: Values) -> Moments:
        parameters = parameters_of(self._simulator.parameters, values)
        return ensemble_moments(self._model, parameters, self._scenarios, self._run.layout)

    def _ratio(self, name: str | None, statistics: Values) -> float:
        return statistics[name][0] / self.values[name][0] if name else 1.0

    def _pulled_back(self, point: Array, names: Sequence[str], gradients: Array) -> Array:
        return self.space.pull_back(point, by_name(names, self.values, gradients))


def _tamed(rows: Array) -> Array:
    sizes = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows * np.minimum(1.0, _WILD * np.median(sizes) / np.where(sizes > 0, sizes, 1.0))
