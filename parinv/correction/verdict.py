"""What the data determine, what only the prior does, and what would settle it."""

import numpy as np

from parinv.base.chain import Array
from parinv.correction.augmented import Augmented
from parinv.correction.misfit import Misfit
from parinv.correction.terms import Network, variables_read
from parinv.inference.optimiser import BLIND_PROBES, value_or_infinity
from parinv.problem.refinement import Shift, followed
from parinv.storage.results import Result
from parinv.uncertainty.identifiability import (
    correlation_factor,
    covariance_root,
    settling_unknowns,
    undetermined_directions,
)
from parinv.uncertainty.posterior import is_undetermined

LEAST_NOISE = 1e-10
"""Against the data's spread. With less, the rounding in an undetermined direction would pass for information."""
_NO_PRIOR = 10.0
"""A prior so many times wider than the unknowns' sizes."""
_NARROW, _LITTLE_WIDER = 0.1, 1.5
"""The data determine a state if, with no prior, its band is this share of its size, or at most so much wider."""
_INVOLVED = 1e-4
_PATTERNED, _EXACT = 4.0, 1e-6
"""Residuals have a pattern if so many are worth one, which matters unless they are this small."""
_SIGNIFICANT = 4.5
"""What the log-likelihood gains over three standard errors, for independent noise."""
_MOST_PROBED = 12


class Verdict:
    """From the fit linearised at its `point`. Every rank makes one."""

    def __init__(self, model: Augmented, point: Array) -> None:
        self._model, self._point, misfit = model, point, model.misfit
        whole, fitted = model.opened(point), model.fitted
        residuals, slopes = whole.linearised(whole.zero)
        jacobian, least = slopes[:, fitted], max(model.trials.stated_noise, LEAST_NOISE)
        self.correlation = correlation_factor(misfit.residuals(point))
        """So many residuals are worth one."""
        # What a further step would remove is no noise, and a slow method may leave much of that.
        lasting = np.linalg.qr(np.column_stack([jacobian, residuals]), mode="r")[-1, -1]
        lasting *= np.sqrt(self.correlation / max(misfit.count - model.count, 1))
        self._directions = undetermined_directions(jacobian, max(abs(lasting), least))
        freedom = max(misfit.count - model.count + self._directions.shape[1], 1)
        self._noise = noise = max(float(np.sqrt(residuals @ residuals / freedom * self.correlation)), least)
        """Of a weighted residual, as if they were independent."""
        self.is_exact = bool(noise < _EXACT * np.sqrt(self.correlation))
        """Whether too little is left of the misfit to say anything of."""
        self._blind = np.flatnonzero(np.abs(jacobian).max(axis=0) <= LEAST_NOISE * np.abs(jacobian).max())
        self._widths = widths = np.where(model.corrective, self._correction_width(jacobian / noise), 1.0)
        self.root, unaided = (self._root_of(whole, slopes / noise, w) for w in (widths, np.maximum(widths, _NO_PRIOR)))
        """F, where F Fᵀ is the covariance of a point of the `opened` misfit."""
        self._root = self.root[fitted, : model.count]
        informed = len(widths) - np.sum((self._root / widths[:, None]) ** 2)
        self.unexplained = float(np.sqrt(max(misfit.count - informed, 1) / max(misfit.count, 1)))
        """The size of the residuals over that of the noise, some of which the fit has followed."""
        self.deviations, wider = whole.deviations(self.root, unaided)
        typical = [
            np.sqrt(np.mean(np.vstack(each) ** 2, axis=0)) for each in (misfit.curves(point), self.deviations, wider)
        ]
        sizes = dict(zip(model.trials.system.outputs, np.transpose(typical).clip(1e-300), strict=True))
        self._hidden = {name: (self._judged(name, *sizes[name]), *sizes[name][:2]) for name in model.trials.hidden}

    def add_to(self, result: Result) -> None:
        model, directions = self._model, self._directions
        hidden = {name: judged for name, (judged, *_) in self._hidden.items()}
        result.summary |= {"undetermined": directions.shape[1], "hidden": hidden}
        names, is_patterned = np.array(model.names), self.correlation >= _PATTERNED and not self.is_exact
        for name, (judged, size, band) in list(self._hidden.items())[:_MOST_PROBED]:
            facts = {"size": size, "band": band, "narrow": _NARROW, "is_renamed": self._is_renamed_freely(name)}
            result.note("correction.hidden_state", name=name, judged=judged, is_patterned=is_patterned, **facts)
        result.note("correction.more_hidden", verdicts=list(hidden.values())[_MOST_PROBED:])
        moved = names[np.linalg.norm(directions, axis=1) > _INVOLVED].tolist()
        result.note("correction.directions", count=directions.shape[1], unknowns=model.count, moved=moved)
        if open_ := [name for name, judged in hidden.items() if judged == "prior"]:
            chosen = names[settling_unknowns(directions, np.where(model.corrective, 1, 1e-3))].tolist()
            result.note("correction.remedy", states=open_, is_network=isinstance(model.term, Network), chosen=chosen)
        if is_patterned:
            result.note("correction.pattern", widening=np.sqrt(self.correlation))

    def shift(self, finer: Misfit, floor: float) -> Shift:
        """By Gauss–Newton steps, until the `finer` misfit's curves are the fit's. `floor` is a share of each size."""
        misfit, root, point = self._model.misfit, self._root, self._point

        def newton_step(moves: Array) -> Array:
            gradient = misfit.aimed_at(finer.curves(point + moves)).with_gradient(point)[1] / self._noise**2
            return misfit.comm.bcast(root @ ((gradient - moves / self._widths**2) @ root))

        errors, sizes = misfit.comm.bcast(np.linalg.norm(self.root[self._model.fitted], axis=1)), misfit.sizes
        return Shift(self._model.names, sizes * followed(newton_step, errors), sizes * errors, floor * sizes)

    def overlooked(self) -> str:
        """An unknown that has no slope, and yet fits clearly better nearby, as one that sets a step may."""
        misfit, point = self._model.misfit, self._point
        bounds = self._model.variables(point).bounds or (-np.inf, np.inf)

        def value(point: Array) -> float:
            return 0.5 * float(np.nansum(np.vstack(misfit.residuals(point)) ** 2)) * self.correlation / self._noise**2

        for index in misfit.comm.bcast(self._blind[:_MOST_PROBED]):
            moves = np.outer([*BLIND_PROBES, *np.negative(BLIND_PROBES)], np.arange(len(point)) == index)
            least = min(value_or_infinity(value, np.clip(point + move, *bounds)) for move in moves)
            if misfit.comm.bcast(least < value(point) - _SIGNIFICANT):
                return self._model.names[index]
        return ""

    def _judged(self, state: str, size: float, band: float, unaided: float) -> str:
        if self._is_renamed_freely(state) or not unaided <= max(_NARROW * size, _LITTLE_WIDER * band):
            return "prior"
        return "unresolved" if is_undetermined(band, size) else "data"

    def _correction_width(self, jacobian: Array) -> float:
        """The prior width under which the fitted correction is typical, by MacKay's fixed point."""
        corrective, width = self._model.corrective, 1.0
        for _ in range(3):
            root = covariance_root(jacobian, np.where(corrective, width, 1.0))[corrective]
            informed = corrective.sum() - np.sum((root / width) ** 2)
            width = max(float(np.linalg.norm(self._point[corrective]) / np.sqrt(max(informed, 1.0))), LEAST_NOISE)
        return width

    def _root_of(self, whole: Misfit, slopes: Array, widths: Array) -> Array:
        """First rows that the fit was pinned to have the same noise as the others. Its effects are the last columns."""
        trials, fitted = self._model.trials, self._model.fitted
        noise = dict(zip(trials.measured, self._noise / whole.weights, strict=False))
        first_rows = np.tile([noise.get(name, 0.0) for name in trials.system.states], len(whole.courses))
        slips = np.diag((first_rows / whole.sizes[len(whole.parameters) :])[~fitted[len(whole.parameters) :]])
        root, both = covariance_root(slopes[:, fitted], widths), np.zeros((len(fitted), len(fitted)))
        response = -root @ ((slopes[:, fitted] @ root).T @ slopes[:, ~fitted] @ slips)
        both[fitted], both[~fitted, len(root) :] = np.hstack([root, response]), slips
        return both

    def _is_renamed_freely(self, state: str) -> bool:
        """A wide network could absorb any change of this variable, which a narrow one's Jacobian need not show."""
        network, trials = self._model.term, self._model.trials
        if not isinstance(network, Network) or state not in network.inputs:
            return False
        rows = {*trials.system.unknowns, *trials.measured}
        readers = {row for row, names in variables_read(trials.system).items() if state in names and row in rows}
        return {state, *readers} <= set(network.equations)
