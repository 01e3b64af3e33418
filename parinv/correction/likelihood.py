"""A corrected model as the engine sees it: named values, their prior and their likelihood."""

from dataclasses import dataclass, replace

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.correction.augmented import Augmented
from parinv.correction.misfit import Misfit
from parinv.series.setup import Setup


def initial_name(correction: str) -> str:
    return f"{correction}.initial"


@dataclass(frozen=True)
class Independent:
    """A `Block` of numbers with a Gaussian prior each."""

    mean: Array
    widths: Array
    keys = None

    def colour(self, block: Array) -> Array:
        return block * self.widths

    whiten_gradients = colour


@dataclass(frozen=True)
class Likelihood:
    """Of the values of an `opened` misfit: the scalars, the weights, then every initial state."""

    misfit: Misfit
    setup: Setup | None
    """What tells the noise. With none, the misfit's own weights stand."""

    def __call__(self, parameters: Array) -> tuple[float, Array]:
        misfit = self.misfit.at(parameters)
        if not self.setup:
            value, gradient = misfit.with_gradient(misfit.zero)
            return value, gradient / misfit.sizes
        noise = self.setup.noise_at(parameters[: len(self.setup.names)])
        if not (noise > 0).all():
            raise SolveError("the noise is not positive")
        misfit = replace(misfit, weights=np.append(1 / noise, misfit.weights[len(noise) :]))
        value, gradient = Likelihood(misfit, None)(parameters)
        if self.setup.sensors:
            squares = np.vstack(misfit.residuals(misfit.zero))[:, : len(noise)] ** 2
            value += float(np.isfinite(squares).sum(axis=0) @ np.log(noise))
            for name, factors in self.setup.sensors.items():
                gradient[self.setup.names.index(name)] += np.nansum(1 - squares, axis=0) @ (factors / noise)
        return value, gradient

    def value(self, parameters: Array) -> float:
        return self(parameters)[0]


def likelihood_of(model: Augmented) -> Likelihood:
    """For the general method."""
    section, setup = model.trials.section, model.trials.setup
    because = "beside another term, a prior or an unknown noise"
    if not setup.noise.all():
        raise InputError(f"observations.noise: {because}, a correction needs the noise of every measured quantity")
    if section.method != "gauss-newton":
        raise InputError(f'correction.method = "{section.method}" cannot be used {because}')
    if idle := section.model_fields_set & {"starts", "held_out"}:
        raise InputError(f"correction.{min(idle)} has no effect {because}; remove it")
    return Likelihood(model.opened(model.misfit.zero), setup)


def priors_of(model: Augmented, by: str) -> dict[str, Independent]:
    """Each number is known to about its size, or a weight as well as the stated penalty says."""
    whole, penalty, noise = model.opened(model.misfit.zero), model.trials.section.penalty, model.trials.stated_noise
    widths = whole.sizes * model.fitted
    if penalty and noise:
        widths[model.weights] *= noise / np.sqrt(penalty * whole.count)
    parts = {by: model.weights, initial_name(by): slice(model.weights.stop, None)}
    return {name: Independent(whole.values[part], widths[part]) for name, part in parts.items()}
