"""Whether the errors of a corrected model are as large as it expects. Members are records that it might have made."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.correction.misfit import Misfit
from parinv.correction.trials import Trials
from parinv.correction.validation import PULL, Validation
from parinv.correction.verdict import Verdict
from parinv.dynamics import Process
from parinv.uncertainty.verification import Trial

_MEMBERS, _MOST_VALUES = 200, 1500
Rows = NDArray[np.intp]


def fitted_trial(trials: Trials, best: Misfit, verdict: Verdict | None) -> Trial | None:
    """Only a stated noise can be put to the test: one taken from these residuals would suit them whatever they are."""
    if not (stated := _stated(trials, best)).any():
        return None
    rows, observed = _sample(trials, [1] * len(best.courses))
    observed[:, stated == 0] = np.nan
    noise = _noise(trials, rows, stated * (verdict.unexplained if verdict else 1.0), np.ones(len(stated)))
    paths = np.vstack(best.curves(best.zero))[rows, : len(stated)]
    return _trial("the fitted records, with the stated noise", paths + noise, observed)


def free_trial(run: Validation, best: Misfit, verdict: Verdict | None, root: Array) -> Trial | None:
    """Members differ by the fit's uncertainty too: the point zero of `best` has the covariance root rootᵀ."""
    levels, noise = _stated(run.trials, best), "the stated noise"
    correlations, (rows, observed) = np.ones(len(levels)), _sample(run.trials, run.skipped)
    if verdict and not levels.all():
        if verdict.is_exact:
            return None
        misses = np.array([*run.fitted.errors(best.curves(best.zero)).values()]) / verdict.unexplained
        correlations[levels == 0] = verdict.correlation
        levels, noise = np.where(levels > 0, levels, misses), "noise like the fit's residuals"
    started = run.started(best)
    try:
        paths = _paths(run, started, rows, root, levels, correlations)
    except SolveError:  # the run's RMSE is then infinite, which says it all
        return None
    members = paths + _noise(run.trials, rows, levels, correlations)
    return _trial(f"the validation record, with {noise}", members, observed)


def _paths(run: Validation, started: Misfit, rows: Rows, root: Array, noise: Array, correlations: Array) -> Array:
    """The free run to first order, had the fit been off as its `root` allows and the first rows had other `noise`.

    Member, row, measured quantity; at these `rows` of all batches end to end. It does not communicate.
    """
    trials, parts, first = run.trials, [], 0
    states, quantities, stream = trials.system.states, len(trials.measured), trials.setup.stream.child("fresh weights")
    draws = stream.generator().standard_normal((_MEMBERS, root.shape[1])) @ root.T
    parameters, carried, _ = np.split(draws, len(started.parameters) + np.array([0, len(states)]), axis=1)
    slips, everything = dict(zip(trials.measured, noise, strict=True)), np.arange(len(states))
    normal = stream.generator(1).standard_normal
    for course, skipped in zip(started.courses, run.skipped, strict=True):
        alone = replace(started, courses=[replace(course, free=everything)])
        curves, tangents = (each[..., :quantities] for each in alone.tangents(0, alone.zero))
        initial = normal((_MEMBERS, len(states))) * [slips.get(name, 0.0) for name in states]
        changes = np.hstack([initial / started.state_sizes[everything], parameters])
        if not run.settle:
            changes[:, everything] += carried * np.isin(states, trials.hidden)
        elif len(free := course.free):  # they make up for the other changes, and follow the noise
            seen, weights = ~np.isnan(course.observed[:skipped, :quantities]), started.weights[:quantities]
            slopes = (tangents[:, :skipped] * weights)[:, seen]
            gain = np.linalg.pinv(np.hstack([slopes[free], PULL * np.eye(len(free))]))[: seen.sum()]
            spread = np.linalg.qr((noise * np.sqrt(correlations) * weights)[seen.nonzero()[1], None] * gain, mode="r")
            changes[:, free] += normal((_MEMBERS, len(spread))) @ spread - changes @ (slopes @ gain)
        own = rows[(rows >= first) & (rows < first + len(curves))] - first
        parts.append(curves[own] + np.tensordot(changes, tangents[:, own], axes=1))
        first += len(curves)
    return np.concatenate(parts, axis=1)


def _stated(trials: Trials, best: Misfit) -> Array:
    return trials.setup.noise_at(best.parameters[: len(trials.setup.names)])


def _sample(trials: Trials, skipped: Sequence[int]) -> tuple[Rows, Array]:
    """Evenly spread rows among all batches end to end, but for the first of each, and what was measured in them."""
    observed, pairs = np.vstack(trials.observed)[:, : len(trials.measured)], zip(trials.observed, skipped, strict=True)
    scored = np.concatenate([np.arange(len(each)) >= max(count, 1) for each, count in pairs])
    rows = np.flatnonzero(scored & ~np.isnan(observed).all(axis=1))
    rows = rows[:: len(rows) * observed.shape[1] // _MOST_VALUES + 1]
    return rows, observed[rows]


def _noise(trials: Trials, rows: Rows, levels: Array, correlations: Array) -> Array:
    """Member, row, quantity: AR(1) series, in which so many samples are worth one as the `correlations` say."""
    stream = trials.setup.stream.child("fresh noise")
    lengths = -1 / np.log(((correlations - 1) / (correlations + 1)).clip(1e-300))
    series = [
        Process(length, "ornstein-uhlenbeck").draw(stream.child(name), range(_MEMBERS), rows.astype(float))
        for name, length in zip(trials.measured, lengths, strict=True)
    ]
    return levels * np.stack(series, axis=2)


def _trial(against: str, members: Array, observed: Array) -> Trial | None:
    present = ~np.isnan(observed)
    is_usable = present.any() and np.isfinite(members).all()
    return Trial(against, members[:, present], observed[present][None]) if is_usable else None
