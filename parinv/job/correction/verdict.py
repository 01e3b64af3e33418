"""What the data determine, what only the prior does, and what would settle it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from parinv.base.chain import Array
from parinv.dynamics.corrections import Network, variables_read
from parinv.dynamics.halving import Shift, followed
from parinv.dynamics.misfit import Misfit
from parinv.inference.optimiser import BLIND_PROBES, value_or_infinity
from parinv.job.correction.trials import Trials
from parinv.job.correction.unknowns import Unknowns
from parinv.uncertainty.identifiability import (
    correlation_factor,
    covariance_root,
    settling_unknowns,
    undetermined_directions,
)

_LEAST_NOISE = 1e-10
"""Against the data's spread. With less, the rounding in an undetermined direction would pass for information."""
_NO_PRIOR = 10.0
"""A prior so many times wider than the unknowns' sizes."""
_NARROW, _LITTLE_WIDER = 0.1, 1.5
"""The data determine a state if, with no prior, its band is this share of its size, or at most so much wider."""
_WIDE = 0.25
"""A state whose standard deviation is a greater share of its size than this is not known in any useful sense."""
_INVOLVED = 1e-4
_PATTERNED, _EXACT = 4.0, 1e-6
"""Residuals have a pattern if so many are worth one, which matters unless they are this small."""
_SIGNIFICANT = 4.5
"""What the log-likelihood gains over three standard errors, for independent noise."""
_MOST_NAMES = 12


class Draws(NamedTuple):
    """Errors that the fit may have, a row for each draw, over the sizes of the unknowns."""

    parameters: Array
    """The correction's weights among them."""
    initial: Array
    """Of the first batch's states."""


class Verdict:
    """From the fit linearised at its `point`. Every rank makes one."""

    def __init__(self, trials: Trials, unknowns: Unknowns, point: Array) -> None:
        self._trials, self._unknowns, self._point = trials, unknowns, point
        misfit, outputs = unknowns.misfit, trials.system.outputs
        residuals, jacobian = misfit.linearised(point)
        self._directions = undetermined_directions(jacobian)
        self.undetermined = self._directions.shape[1]
        self.correlation = correlation_factor(misfit.residuals(point))
        """So many residuals are worth one."""
        self._noise = self._noise_level(residuals, jacobian)
        self.is_exact = bool(self._noise < _EXACT * np.sqrt(self.correlation))
        """Whether too little is left of the misfit to say anything of."""
        self._blind = np.flatnonzero(np.abs(jacobian).max(axis=0) <= _LEAST_NOISE * np.abs(jacobian).max())
        self._widths = widths = np.where(unknowns.corrective, self._correction_width(jacobian / self._noise), 1.0)
        self.deviations, unaided = self._deviations(widths, np.maximum(widths, _NO_PRIOR))
        """The standard deviation of each batch's outputs."""
        self._root = root = covariance_root(jacobian / self._noise, widths)
        informed = len(widths) - np.sum((root / widths[:, None]) ** 2)
        self.unexplained = float(np.sqrt(max(misfit.count - informed, 1) / max(misfit.count, 1)))
        """The size of the residuals over that of the noise, some of which the fit has followed."""
        spreads = misfit.sizes * np.linalg.norm(root, axis=1)
        self.standard_errors = dict(zip(trials.system.parameters, spreads.tolist(), strict=False))
        """Of the model's own free parameters."""
        sizes = _root_mean_square(misfit.curves(point)).clip(1e-300)
        self._bands, self._unaided = (
            dict(zip(outputs, _root_mean_square(each) / sizes, strict=True)) for each in (self.deviations, unaided)
        )
        self._sizes = dict(zip(outputs, sizes, strict=True))
        self.hidden = {name: self._judged(name) for name in trials.hidden}
        """For each hidden state: "data", "prior" or "unresolved"."""

    def draws(self, generator: np.random.Generator, count: int) -> Draws:
        misfit, root = self._posterior
        points, free = generator.standard_normal((count, len(root))) @ root.T, misfit.experiments[0].free
        initial = np.zeros((count, len(self._trials.system.states)))
        initial[:, free] = points[:, misfit.columns[0][: len(free)]]
        return Draws(points[:, : len(misfit.parameters)], initial)

    def shift(self, finer: Misfit, floor: float) -> Shift:
        """By Gauss–Newton steps, until the `finer` misfit's curves are the fit's. `floor` is a share of each size."""
        misfit, root, point = self._unknowns.misfit, self._root, self._point

        def newton_step(moves: Array) -> Array:
            pairs = zip(misfit.experiments, finer.curves(point + moves), strict=True)
            aims = [replace(each, observed=np.where(np.isnan(each.observed), np.nan, rows)) for each, rows in pairs]
            gradient = replace(misfit, experiments=aims).with_gradient(point)[1] / self._noise**2
            return misfit.comm.bcast(root @ ((gradient - moves / self._widths**2) @ root))

        errors, sizes = misfit.comm.bcast(np.linalg.norm(root, axis=1)), misfit.sizes
        moves = followed(newton_step, errors)
        return Shift(self._unknowns.names(self._trials.labels), sizes * moves, sizes * errors, floor * sizes)

    def overlooked(self) -> str:
        """An unknown that has no slope, and yet fits clearly better nearby, as one that sets a step may."""
        misfit, point = self._unknowns.misfit, self._point
        bounds = self._unknowns.variables(point).bounds or (-np.inf, np.inf)

        def value(point: Array) -> float:
            return 0.5 * float(np.nansum(np.vstack(misfit.residuals(point)) ** 2)) * self.correlation / self._noise**2

        for index in misfit.comm.bcast(self._blind[:_MOST_NAMES]):
            moves = np.outer([*BLIND_PROBES, *np.negative(BLIND_PROBES)], np.arange(len(point)) == index)
            least = min(value_or_infinity(value, np.clip(point + move, *bounds)) for move in moves)
            if misfit.comm.bcast(least < value(point) - _SIGNIFICANT):
                return self._unknowns.names(self._trials.labels)[index]
        return ""

    def findings(self) -> list[str]:
        findings = [self._of_state(name) for name in self._trials.hidden[:_MOST_NAMES]]
        if open_ := [name for name in self._trials.hidden[_MOST_NAMES:] if self.hidden[name] != "data"]:
            findings.append(f"The data do not determine {len(open_)} more hidden state(s), which summary.json names.")
        return [*findings, self._of_directions(), *self._remedies(), *self._of_residuals()]

    def _judged(self, state: str) -> str:
        band, unaided = self._bands[state], self._unaided[state]
        if self._is_renamed_freely(state) or not unaided <= max(_NARROW, _LITTLE_WIDER * band):
            return "prior"
        return "data" if band <= _WIDE else "unresolved"

    def _of_directions(self) -> str:
        finding = f"Undetermined directions: {self.undetermined}, among {self._unknowns.count} unknown(s)."
        if not self.undetermined:
            return finding
        names = self._unknowns.names(self._trials.labels)
        moved = [names[i] for i in np.flatnonzero(np.linalg.norm(self._directions, axis=1) > _INVOLVED)]
        return f"{finding} They leave the fit as it is, and move {_listed(moved)}."

    def _of_residuals(self) -> list[str]:
        if self.correlation < _PATTERNED or self.is_exact:
            return []
        return [
            "What is left of the misfit follows a pattern, so the correction misses something. The bands are "
            f"{np.sqrt(self.correlation):.2g} times as wide as for independent noise."
        ]

    def _of_state(self, name: str) -> str:
        share = self._bands[name]
        band = f"±{_plain(200 * share)}% of its size"
        if self.hidden[name] == "data":
            how = "to" if share <= _NARROW else "but only to"
            return f"The hidden state {name} is determined by the data, {how} {band} (two standard deviations)."
        if self.hidden[name] == "unresolved":
            size = self._sizes[name]
            cause = "remaining misfit" if self._of_residuals() else "noise"
            return (
                f"The hidden state {name} is NOT resolved: its band is ±{_plain(2 * share * size)} (two standard "
                f"deviations) and its typical value {_plain(size)}, since its effect is small beside the {cause}. "
                f"Measure it, or for ±{2 * _NARROW:.0%} make the {cause} {_plain(share / _NARROW)} times smaller."
            )
        if self._is_renamed_freely(name):
            return (
                f"The hidden state {name} is set by the prior: the network corrects every equation in which it stands, "
                f"so any function of {name} would fit as well, and its band ({band}) may be far too narrow."
            )
        return (
            f"The hidden state {name} is set by the prior, however good the fit. Its band ({band}) holds only if the "
            "smallest correction is the right one."
        )

    def _remedies(self) -> list[str]:
        open_ = _listed([name for name, judged in self.hidden.items() if judged == "prior"])
        if not open_:
            return []
        measure = f"To settle it, measure {open_} in at least one batch, or"
        if isinstance(self._unknowns.correction, Network):
            return [f"{measure} leave out of correction.equations one that you trust and in which it stands."]
        if not self.undetermined:
            return [f"{measure} add batches from other initial states, free fewer unknowns, or lower the noise."]
        names = self._unknowns.names(self._trials.labels)
        chosen = [names[i] for i in settling_unknowns(self._directions, np.where(self._unknowns.corrective, 1, 1e-3))]
        return [
            f"{measure} fix what you trust, by correction.mask, correction.known_initial or a known parameter. Knowing "
            f"{_listed(chosen)} would be one way to leave no direction open."
        ]

    def _noise_level(self, residuals: Array, jacobian: Array) -> float:
        """Of a weighted residual, as if they were independent."""
        misfit, stated = self._unknowns.misfit, self._trials.setup.noise
        freedom = max(misfit.count - jacobian.shape[1] + self.undetermined, 1)
        variance = residuals @ residuals / freedom * self.correlation
        return float(np.max([np.sqrt(variance), (stated * misfit.weights[: len(stated)]).min(), _LEAST_NOISE]))

    def _correction_width(self, jacobian: Array) -> float:
        """The prior width under which the fitted correction is typical, by MacKay's fixed point."""
        corrective, width = self._unknowns.corrective, 1.0
        for _ in range(3):
            root = covariance_root(jacobian, np.where(corrective, width, 1.0))[corrective]
            informed = corrective.sum() - np.sum((root / width) ** 2)
            width = max(float(np.linalg.norm(self._point[corrective]) / np.sqrt(max(informed, 1.0))), _LEAST_NOISE)
        return width

    def _deviations(self, *priors: Array) -> list[list[Array]]:
        """For each prior's widths. First rows that the fit was pinned to have the same noise as the others."""
        fitted, system = self._unknowns.misfit.moved_to(self._point), self._trials.system
        measured = np.flatnonzero([name in self._trials.measured for name in system.states])
        misfit = replace(
            fitted, experiments=[replace(e, free=np.union1d(e.free, measured)) for e in fitted.experiments]
        )
        pairs = zip(misfit.experiments, fitted.experiments, strict=True)
        pinned = np.concatenate([np.zeros(len(fitted.parameters), bool), *(~np.isin(a.free, b.free) for a, b in pairs)])
        states = np.concatenate([each.free for each in misfit.experiments])[pinned[len(fitted.parameters) :]]
        weights = misfit.weights[[system.outputs.index(system.states[state]) for state in states]]
        slips = np.diag(self._noise / weights / misfit.sizes[pinned])
        origin = np.zeros(len(pinned))
        jacobian = misfit.linearised(origin).jacobian / self._noise

        def root_for(widths: Array) -> Array:
            root, whole = covariance_root(jacobian[:, ~pinned], widths), np.zeros((len(pinned), len(pinned)))
            response = -root @ ((jacobian[:, ~pinned] @ root).T @ jacobian[:, pinned] @ slips)
            whole[~pinned], whole[pinned, len(root) :] = np.hstack([root, response]), slips
            return whole

        def of_batch(index: int) -> list[Array]:
            tangents = misfit.tangents(index, origin)[1]
            triangles = [np.linalg.qr(root[misfit.columns[index]].T, mode="r") for root in roots]
            return [np.linalg.norm(np.tensordot(triangle, tangents, axes=1), axis=0) for triangle in triangles]

        roots = [root_for(widths) for widths in priors]
        self._posterior = misfit, roots[0]
        return [list(batches) for batches in zip(*misfit.each(of_batch), strict=True)]

    def _is_renamed_freely(self, state: str) -> bool:
        """A wide network could absorb any change of this variable, which a narrow one's Jacobian need not show."""
        network, system = self._unknowns.correction, self._trials.system
        if not isinstance(network, Network) or state not in network.inputs:
            return False
        rows = {*system.unknowns, *self._trials.measured}
        readers = {row for row, names in variables_read(system).items() if state in names and row in rows}
        return {state, *readers} <= set(network.equations)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)


def _plain(value: float) -> str:
    """Two digits, as 830 rather than 8.3e+02."""
    return f"{float(f'{value:.2g}'):g}"


def _root_mean_square(batches: list[Array]) -> Array:
    return np.sqrt(np.mean(np.vstack(batches) ** 2, axis=0))
