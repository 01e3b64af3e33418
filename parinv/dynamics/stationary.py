"""The exact moments of small, stationary fluctuations about rest: what an endless ensemble would give.

With its Ornstein–Uhlenbeck inputs as further states, the linearised system is dz = A z dt + B dW, and its outputs are
C z. The trapezoidal rule makes that z ← Φ z + G ε, whose stationary covariance P solves A P + P Aᵀ + B Bᵀ = 0 at any
step. A filtered series responds to an innovation n steps earlier by Fₙ G, so its covariance at a lag of k steps is
Σₙ Fₙ G Gᵀ Fₙ₊ₖᵀ. Once the innovation lies before the filter's first sample, the rest of the sum is F P Fᵀ.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import sympy
from scipy import linalg
from scipy.sparse.linalg import splu

from parinv.base.chain import Array, Moments
from parinv.base.errors import SolveError
from parinv.base.parallel import Layout, together
from parinv.dynamics.forcing import Process
from parinv.dynamics.initial import Start
from parinv.dynamics.kernels import Kernels
from parinv.dynamics.system import Binding, Part, System

_DIFFERENCE = 1e-4
"""The relative step of the central differences that give the matrices' derivatives."""
_NULL, _SLOW = 1e-11, 0.03


class LinearisedSystem:
    """Of a system whose `start` is at rest, and whose only series are these Ornstein–Uhlenbeck processes."""

    def __init__(self, system: System, start: Start, processes: Mapping[str, Process], near: Array) -> None:
        assert all(each.kernel == "ornstein-uhlenbeck" and not each.offset for each in processes.values())
        copies: list[Binding] = [{"u": name, "length": process.length} for name, process in processes.items()]
        fading = Part({"u": -sympy.Symbol("u") / sympy.Symbol("length")}, copies=copies)
        parts, states = [*system.parts, fading], [*system.states, *processes]
        self._kernels = Kernels(replace(system, parts=parts, states=states, inputs=()))
        self._start = replace(start, given={**start.given, **dict.fromkeys(processes, 0.0)})
        self.forcing = np.array([*np.zeros(len(system.states)), *(2 / each.length for each in processes.values())])
        """The diagonal of B Bᵀ."""
        rates, _ = self.matrices(near)
        self.modes = linalg.eigvals(rates)
        still = linalg.null_space(rates, _NULL)
        self.drift = np.abs(rates).max() * still @ still.T
        """Taken from A, it damps the changes that leave the system at rest, such as of a grid's common angle."""

    def matrices(self, parameters: Array) -> tuple[Array, Array]:
        """A and C. A state that never moves has no effect in them."""
        kernels, states = self._kernels, len(self._kernels.system.states)
        point, _ = self._start.solve(kernels, parameters, [])
        jacobian = kernels.linearised(point).jacobian
        try:
            following = -splu(jacobian[states:, states:].tocsc()).solve(jacobian[states:, :states].toarray())
        except RuntimeError:
            raise SolveError("the equations cannot be linearised there: the constraints are singular") from None
        changes = np.vstack([np.eye(states), following])
        rates = jacobian[:states] @ changes
        if not np.isfinite(rates).all():
            raise SolveError("the equations cannot be linearised there: a derivative is not finite")
        moving = rates.any(axis=1)
        return rates * moving - np.diag(~moving), kernels.output_slopes(point) @ changes * moving


@dataclass(frozen=True)
class Filter:
    """Series that are linear in the samples, and blind to a constant. They have a value every `period` samples."""

    taps: Array
    """Sample, series, output."""
    period: int
    offset: Array
    """Of each series, at rest."""

    def noise_covariance(self, std: Array, length: int) -> Array:
        """Of windows of the series, if each sample has independent noise."""
        taps = np.pad(self.taps * std, ((0, length * self.period), (0, 0), (0, 0)))
        earlier = [taps[lag * self.period :][: len(self.taps)] for lag in range(length)]
        return _windowed(np.einsum("lsiq,sjq->lij", earlier, taps[: len(self.taps)], optimize=True))


@dataclass(frozen=True)
class Stationary:
    """A `MomentModel`: it maps parameters to the moments of a window of `length` values of the filtered series."""

    linearisation: LinearisedSystem
    filter: Filter
    length: int
    step: float
    stride: int
    """Steps between samples."""
    decay: float
    """Added to every mode's, so that one with none of its own has a finite variance."""
    layout: Layout

    def at(self, parameters: Array) -> "StationaryAt":
        return StationaryAt(self, parameters)


class StationaryAt:
    """A `MomentSimulation`. All groups work out the moments, and they share the parameters for the gradient."""

    def __init__(self, model: Stationary, parameters: Array) -> None:
        self._model, self._parameters, linear = model, parameters, model.linearisation
        rates, observing = linear.matrices(parameters)
        identity = np.eye(len(rates))
        # The filter does not see a drift, which may therefore be damped. All that follows is in a Schur basis with the
        # slow modes first, so that their vast variances leave the others their digits.
        damped = rates - model.decay * identity - linear.drift
        self._damped, basis, _ = linalg.schur(damped, sort=lambda real, imag: math.hypot(real, imag) < _SLOW)
        if (growth := self._damped.diagonal().max()) >= 0:
            raise SolveError(
                "the system is unstable at rest, so it has no stationary fluctuations: a mode grows at the rate "
                f"{growth + model.decay:.3g}"
            )
        self._basis, self._observing, self._forcing = basis, observing @ basis, (basis.T * linear.forcing) @ basis
        self._implicit = linalg.inv(identity - model.step / 2 * (self._damped + basis.T @ linear.drift @ basis))
        self._transition = 2 * self._implicit - identity
        self._innovation = model.step * self._implicit @ self._forcing @ self._implicit.T
        self._covariance = _lyapunov(self._damped, self._forcing, "NT")

        self._taps = {n * model.stride: tap for n, tap in enumerate(model.filter.taps[::-1])}
        self._span, self._hop = max(self._taps), model.stride * model.filter.period
        responses = np.zeros((self._span + self._hop * (model.length - 1) + 1, len(model.filter.offset), len(rates)))
        for n in range(len(responses)):
            responses[n] = responses[n - 1] @ self._transition if n else 0
            if n in self._taps:
                responses[n] += self._taps[n] @ self._observing
        self._responses, self._gradient = responses, np.zeros(len(parameters))

    def moments(self, count: int) -> Moments:
        model, responses = self._model, self._responses
        lags = sum(
            (responses[n] @ self._spread(n)) @ responses[self._lagged(n)].transpose(0, 2, 1)
            for n in range(self._span + 1)
        )
        return Moments(np.tile(model.filter.offset, model.length), _windowed(np.asarray(lags)))

    def pull_back_moments(self, count: int, cotangent: Moments) -> None:
        model = self._model
        of_rates, of_observing = self._to_matrices(_unwindowed(cotangent.covariance, model.length))
        with together(model.layout.world):
            for index in model.layout.share(len(self._parameters)):
                value = self._parameters[index]
                step = np.zeros(len(self._parameters))
                step[index] = _DIFFERENCE * max(abs(value), _DIFFERENCE)
                above, below = (model.linearisation.matrices(self._parameters + side * step) for side in (1, -1))
                change = np.vdot(of_rates, above[0] - below[0]) + np.vdot(of_observing, above[1] - below[1])
                self._gradient[index] = change / (2 * step[index])

    def gradient(self) -> Array:
        return self._gradient

    def _spread(self, n: int) -> Array:
        return self._innovation if n < self._span else self._covariance

    def _lagged(self, n: int) -> slice:
        return slice(n, n + self._hop * self._model.length, self._hop)

    def _to_matrices(self, of_lags: Array) -> tuple[Array, Array]:
        """The cotangents of A and C, by the steps above in reverse."""
        model, responses, implicit = self._model, self._responses, self._implicit
        of_responses, of_spreads = np.zeros_like(responses), np.zeros((2, *implicit.shape))
        for n in range(self._span + 1):
            later = (of_lags @ responses[self._lagged(n)]).sum(axis=0)
            of_responses[n] += later @ self._spread(n)
            of_responses[self._lagged(n)] += of_lags.transpose(0, 2, 1) @ (responses[n] @ self._spread(n))
            of_spreads[int(n == self._span)] += responses[n].T @ later
        for n in range(len(responses) - 1, 0, -1):
            of_responses[n - 1] += of_responses[n] @ self._transition.T
        of_observing = sum(tap.T @ of_responses[n] for n, tap in self._taps.items())
        of_transition = np.tensordot(responses[:-1], of_responses[1:], axes=([0, 1], [0, 1]))
        of_innovation, of_covariance = of_spreads + of_spreads.transpose(0, 2, 1)
        of_implicit = 2 * of_transition + model.step * of_innovation @ implicit @ self._forcing
        of_rates = model.step / 2 * implicit.T @ of_implicit @ implicit.T
        of_rates += _lyapunov(self._damped, of_covariance, "TN") @ self._covariance
        return self._basis @ of_rates @ self._basis.T, of_observing @ self._basis.T


def _lyapunov(schur_form: Array, forcing: Array, transposed: str) -> Array:
    """P in A P + P Aᵀ + forcing = 0 ("NT"), or in Aᵀ P + P A + forcing = 0 ("TN")."""
    solution, scale, _ = linalg.lapack.dtrsyl(schur_form, schur_form, -forcing, *transposed)
    return (solution + solution.T) / (2 * scale)


def _windowed(lags: Array) -> Array:
    """The covariance of a window, from that of each value with the one at each lag after it."""
    length, series, _ = lags.shape
    both_ways, times = np.concatenate([lags, lags[:0:-1].transpose(0, 2, 1)]), np.arange(length)
    return both_ways[times - times[:, None]].transpose(0, 2, 1, 3).reshape(length * series, -1)


def _unwindowed(cotangent: Array, length: int) -> Array:
    blocks = (cotangent + cotangent.T).reshape(length, -1, length, len(cotangent) // length)
    return np.array([np.trace(blocks, lag, 0, 2) / (1 + (lag == 0)) for lag in range(length)])
