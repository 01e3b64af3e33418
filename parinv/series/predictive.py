"""What the fitted model predicts, with the errors of its estimates.

One path is linearised in them, since draws would leave a curved valley of good fits. An ensemble's paths may be far
from linear, so its members take draws.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.parallel import blocks_of
from parinv.base.randomness import NINETY_PERCENT, Stream
from parinv.dynamics import Ensemble
from parinv.inference.total import parameters_of
from parinv.inference.unknowns import Values
from parinv.scores.noise import SensorNoise
from parinv.series.first_row import WithFittedStart
from parinv.series.pictures import member_count, members
from parinv.series.setup import Setup
from parinv.uncertainty.posterior import Posterior

_DRAWS = 50
_STEP = 1e-5
"""As a share of a parameter's size."""


@dataclass(frozen=True)
class Predictive:
    """Only `of` communicates."""

    setup: Setup
    estimate: Array
    draws: Array
    """Of the parameters, a row each."""
    root: Array
    """Rows whose outer products add up to their covariance."""

    @classmethod
    def of(cls, setup: Setup, values: Values, posterior: Posterior | None) -> Self:
        names, estimate = setup.names, parameters_of(setup.names, values)
        if not (posterior and names):
            return cls(setup, estimate, estimate[None], np.empty((0, len(names))))
        draws = np.array([parameters_of(names, posterior.local_sample(number)) for number in range(_DRAWS)])
        has_error = np.isfinite([posterior.local_std(name)[0] for name in names])
        axes = posterior.space.pull_back(posterior.point, dict(zip(names, np.eye(len(names))[..., None], strict=True)))
        covariance = posterior.covariance(axes)
        errors = np.sqrt(np.diag(covariance))
        variances, directions = np.linalg.eigh(covariance / np.outer(*[np.where(errors > 0, errors, 1.0)] * 2))
        root = (directions * np.sqrt(variances.clip(0))).T * errors
        return cls(setup, estimate, np.where(has_error, draws, estimate), root[root.any(axis=1)])

    def members(self, ensemble: Ensemble, scenarios: int, stream: Stream) -> Array:
        """Of a random model, as sensors would see them."""
        count = member_count(ensemble, scenarios)
        quick, blocks = replace(ensemble, derivatives="none"), []
        size = min(-(-count // len(self.draws)), ensemble.block_size)
        for number, block in enumerate(blocks_of(range(count), size)):
            parameters = self.draws[number % len(self.draws)]
            try:
                paths = quick.at(parameters).forward(block)
            except SolveError:  # a Gaussian's tail may reach where the model has no solution
                paths = quick.at(self.estimate).forward(block)
            blocks.append(SensorNoise(self.setup.noise_at(parameters), stream)(block, paths))
        return np.concatenate(blocks)

    def errors_and_noise(self, ensemble: Ensemble, path: Array, count: int, stream: Stream) -> tuple[Array, Array]:
        """Draws of what a model's one path is wrong by, and of what sensors add."""
        errors, generator = np.zeros((count, *path.shape)), stream.child("estimates").generator()
        for change in self._changes(ensemble, path):
            errors += generator.standard_normal((count, 1, 1)) * change
        levels = np.array([self.setup.noise_at(self.draws[number % len(self.draws)]) for number in range(count)])
        return errors, levels[:, None] * stream.normal(range(count), *path.shape)

    def band(self, ensemble: Ensemble, path: Array) -> Array:
        """A model's one path, and the ends of the 90% interval of a reading."""
        noise = np.mean([self.setup.noise_at(each) ** 2 for each in self.draws], axis=0)
        reach = NINETY_PERCENT * np.sqrt(noise + sum(change**2 for change in self._changes(ensemble, path)))
        return np.array([path, path - reach, path + reach])

    def change(self, ensemble: Ensemble, path: Array, step: Array) -> Array:
        """In a model's one path, to first order."""
        share = _STEP / max(np.abs(step / self.setup.box.sizes(self.estimate)).max(), _STEP)
        for signed in (share, -share):  # there may be no solution beyond a bound
            with suppress(SolveError):
                return (members(ensemble, self.estimate + signed * step, 1)[0] - path) / signed
        return np.zeros_like(path)

    def _changes(self, ensemble: Ensemble, path: Array) -> Iterator[Array]:
        """That independent errors of one standard deviation make."""
        yield from (self.change(ensemble, path, step) for step in self.root)
        if isinstance(ensemble, WithFittedStart) and len(self.root):
            yield from ensemble.spread(self.estimate).changes
