"""The evanescent regularization: penalties on the distance from anchors, which follow the fit and so fade.

The loss is in the model's own units, as the weights λ are. The objective is half of it.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.parallel import led_by_root
from parinv.correction.augmented import Augmented
from parinv.inference.least_squares import Residuals, gauss_newton
from parinv.inference.optimiser import Fit, Status, joined
from parinv.inference.settings import Optimiser

_ADAM_STEPS, _PROXIMAL_ROUNDS = 20_000, 1000
_PATIENCE = 2000
"""Adam's loss does not fall steadily, so its gain is judged over this many steps."""


@dataclass
class Descent:
    """How far the method has come: all that it needs to go on as if it had never paused."""

    fit: Fit
    rounds: int
    memory: Array
    """Adam's iterate, the one before, and the means of the gradient and of its square."""


class Evanescent:
    def __init__(self, model: Augmented, settings: Optimiser) -> None:
        misfit, section, hidden = model.misfit, model.trials.section, model.trials.hidden
        names = ("parameter_sizes", "state_sizes", "weights")
        self.misfit = replace(misfit, **{name: np.ones_like(getattr(misfit, name)) for name in names})
        self._model, self._settings = replace(model, misfit=self.misfit), settings
        self._lambdas, self._is_adam = (lambdas := section.evanescent), section.method == "adam"
        self._rounds = lambdas.rounds or (_ADAM_STEPS if self._is_adam else _PROXIMAL_ROUNDS)
        self._weights, weights = model.weights, model.term.weights
        self._bounds = self._model.variables(misfit.zero).bounds or (-np.inf, np.inf)

        to_measured = np.array([weight.writes not in hidden for weight in weights], dtype=bool)
        from_hidden = np.array([weight.reads in hidden for weight in weights], dtype=bool)
        self._among, self._across = to_measured & ~from_hidden, to_measured & from_hidden
        pulls = np.where(np.arange(model.count) < len(misfit.parameters), lambdas.lambda1, lambdas.lambda3)
        pulls[self._weights] = lambdas.lambda1 * self._among + lambdas.lambda2 * self._across
        identity = np.eye(model.count)
        self._pulls, self._selection = np.sqrt(pulls) * identity, identity[self._weights]

    def penalties(self, point: Array, anchor: Array) -> Residuals:
        """As residuals: those of λ1 to λ3, then of λ4, then of λ5."""
        lambdas = self._lambdas
        weights, anchored = (self.misfit.parameters_at(each)[self._weights] for each in (point, anchor))
        across, root4, root5 = weights * self._across, np.sqrt(lambdas.lambda4), np.sqrt(lambdas.lambda5)
        length = np.linalg.norm(across)
        imbalance = length - np.linalg.norm(anchored * self._among)
        return Residuals(
            np.concatenate([self._pulls @ (point - anchor), root4 * weights, [root5 * imbalance]]),
            np.vstack([self._pulls, root4 * self._selection, root5 * across / (length or 1.0) @ self._selection]),
        )

    def objective(self, point: Array, anchor: Array) -> tuple[float, Array]:
        (value, gradient), penalties = self.misfit.with_gradient(point), self.penalties(point, anchor)
        return value + penalties.value, gradient + penalties.gradient

    def advanced(self, descent: Descent, seconds: float) -> Descent:
        """After about so many `seconds` more, or at the end. Every rank calls it."""
        round_, evaluate = (self._adam, self.objective) if self._is_adam else (self._proximal, self._linearised)
        deadline = time.monotonic() + seconds

        def advance(evaluate: Callable[[Array, Array], Any]) -> Descent:
            while True:
                descent.rounds += 1
                descent.fit.status = round_(descent, evaluate)
                if descent.fit.status != "running" or time.monotonic() >= deadline:
                    return descent

        return led_by_root(self.misfit.comm, advance, evaluate)

    def _linearised(self, point: Array, anchor: Array) -> Residuals:
        return self.misfit.linearised(point).joined(self.penalties(point, anchor))

    def _proximal(self, descent: Descent, evaluate: Callable[..., Any]) -> Status:
        """Freeze the anchors, minimise, and move the anchors."""
        anchor = descent.fit.point
        stage = gauss_newton(
            lambda point: evaluate(point, anchor),
            self._model.variables(anchor),
            gain=self._settings.tolerance,
            max_iterations=self._settings.max_iterations,
            options=self._settings.petsc,
        )
        descent.fit = joined(descent.fit, stage)
        if self._is_done(stage.objectives[0], stage.objectives[-1]):
            return stage.status
        return "running" if descent.rounds < self._rounds else "iteration limit"

    def _adam(self, descent: Descent, evaluate: Callable[..., Any]) -> Status:
        """The anchor is the iterate before. The history is that of the best point so far, which is the result."""
        fit, step, (point, anchor, mean, square) = descent.fit, descent.rounds, descent.memory
        lambdas, started = self._lambdas, time.perf_counter()
        try:
            value, gradient = evaluate(point, anchor)
        except SolveError as error:
            advice = "; a smaller correction.evanescent.learning_rate may avoid it" if step > 1 else ""
            raise SolveError(f"{error}{advice}") from None
        fit.seconds.append(time.perf_counter() - started)
        if is_best := step == 1 or value < fit.objectives[-1]:
            fit.point = point
        fit.objectives.append(value if is_best else fit.objectives[-1])
        fit.gradient_norms.append(float(np.linalg.norm(gradient)) if is_best else fit.gradient_norms[-1])
        if self._is_done(fit.objectives[-_PATIENCE] if step > _PATIENCE else np.inf, fit.objectives[-1]):
            return "converged"
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        change = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        descent.memory = np.array([np.clip(point - lambdas.learning_rate * change, *self._bounds), point, mean, square])
        return "running" if step <= self._rounds else "iteration limit"

    def _is_done(self, before: float, after: float) -> bool:
        return 2 * after < self._lambdas.epsilon or before - after <= self._settings.tolerance**2 * after
