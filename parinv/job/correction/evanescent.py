"""The evanescent regularization: penalties on the distance from anchors, which follow the fit and so fade.

The loss is in the model's own units, as the weights λ are. The objective is half of it.
"""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from parinv.chain import Array
from parinv.errors import SolveError
from parinv.job.correction.ladder import joined
from parinv.job.correction.schema import CorrectionSection
from parinv.job.correction.unknowns import Unknowns
from parinv.job.schema import OptimiserSection
from parinv.least_squares import Linearisation, gauss_newton
from parinv.optimiser import Fit

_ADAM_STEPS, _PROXIMAL_ROUNDS = 20_000, 1000
_PATIENCE = 2000
"""Adam's loss does not fall steadily, so its gain is judged over this many steps."""


class Evanescent:
    def __init__(self, unknowns: Unknowns, hidden: list[str], section: CorrectionSection) -> None:
        misfit, lambdas = unknowns.misfit, section.evanescent
        names = ("parameter_sizes", "state_sizes", "weights")
        self.misfit = replace(misfit, **{name: np.ones_like(getattr(misfit, name)) for name in names})
        self._unknowns, self._sizes = replace(unknowns, misfit=self.misfit), misfit.sizes
        self._section, self._weights = section, np.arange(unknowns.count)[unknowns.weights]

        weights = unknowns.correction.weights
        to_measured = np.array([weight.writes not in hidden for weight in weights], dtype=bool)
        from_hidden = np.array([weight.reads in hidden for weight in weights], dtype=bool)
        self._among, self._across = to_measured & ~from_hidden, to_measured & from_hidden
        pulls = np.where(np.arange(unknowns.count) < len(misfit.parameters), lambdas.lambda1, lambdas.lambda3)
        pulls[self._weights] = lambdas.lambda1 * self._among + lambdas.lambda2 * self._across
        identity = np.eye(unknowns.count)
        self._pulls, self._selection = np.sqrt(pulls) * identity, identity[self._weights]

    def penalties(self, point: Array, anchor: Array) -> Linearisation:
        """As residuals: those of λ1 to λ3, then of λ4, then of λ5."""
        lambdas = self._section.evanescent
        weights, anchored = (self.misfit.parameters_at(each)[self._weights] for each in (point, anchor))
        across, root4, root5 = weights * self._across, np.sqrt(lambdas.lambda4), np.sqrt(lambdas.lambda5)
        length = np.linalg.norm(across)
        imbalance = length - np.linalg.norm(anchored * self._among)
        return Linearisation(
            np.concatenate([self._pulls @ (point - anchor), root4 * weights, [root5 * imbalance]]),
            np.vstack([self._pulls, root4 * self._selection, root5 * across / (length or 1.0) @ self._selection]),
        )

    def objective(self, point: Array, anchor: Array) -> tuple[float, Array]:
        (value, gradient), penalties = self.misfit.with_gradient(point), self.penalties(point, anchor)
        return value + penalties.value, gradient + penalties.gradient

    def fit(self, settings: OptimiserSection, tell: Callable[[str], None]) -> Fit:
        """Its point is in the scaled unknowns, like any other fit's."""
        fit = (self._adam if self._section.method == "adam" else self._proximal)(settings, tell)
        return replace(fit, point=fit.point / self._sizes)

    def _proximal(self, settings: OptimiserSection, tell: Callable[[str], None]) -> Fit:
        """Freeze the anchors, minimise, and move the anchors."""
        fit, lambdas = Fit(np.zeros(len(self._sizes))), self._section.evanescent
        for number in range(lambdas.rounds or _PROXIMAL_ROUNDS):
            if number % 100 == 0:
                tell(f"round {number + 1}")
            stage = gauss_newton(
                lambda point, anchor=fit.point: self.misfit.linearised(point).joined(self.penalties(point, anchor)),  # type: ignore[misc]
                self._unknowns.variables(fit.point),
                gain=settings.tolerance,
                max_iterations=settings.max_iterations,
                options=settings.petsc,
            )
            fit = joined(fit, stage)
            if self._is_done(stage.objectives[0], stage.objectives[-1], settings):
                return fit
        return replace(fit, status="iteration limit")

    def _adam(self, settings: OptimiserSection, tell: Callable[[str], None]) -> Fit:
        """The anchor is the iterate before. The history is that of the best point so far, which is the result."""
        lambdas, point = self._section.evanescent, np.zeros(len(self._sizes))
        fit, anchor, mean, square = Fit(point, "iteration limit"), point, 0 * point, 0 * point
        low, high = self._unknowns.variables(point).bounds or (-np.inf, np.inf)
        for step in range(1, (lambdas.rounds or _ADAM_STEPS) + 2):
            if step % _PATIENCE == 1:
                tell(f"step {step}")
            started = time.perf_counter()
            try:
                value, gradient = self.objective(point, anchor)
            except SolveError as error:
                advice = "; a smaller correction.evanescent.learning_rate may avoid it" if step > 1 else ""
                raise SolveError(f"{error}{advice}") from None
            fit.seconds.append(time.perf_counter() - started)
            if step == 1 or value < fit.objectives[-1]:
                fit.point, best = point, (value, float(np.linalg.norm(gradient)))
            fit.objectives.append(best[0])
            fit.gradient_norms.append(best[1])
            if self._is_done(fit.objectives[-_PATIENCE] if step > _PATIENCE else np.inf, best[0], settings):
                return replace(fit, status="converged")
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            change = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
            anchor, point = point, np.clip(point - lambdas.learning_rate * change, low, high)
        return fit

    def _is_done(self, before: float, after: float, settings: OptimiserSection) -> bool:
        return 2 * after < self._section.evanescent.epsilon or before - after <= settings.tolerance**2 * after
