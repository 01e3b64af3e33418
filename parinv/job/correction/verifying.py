"""Whether the errors of a corrected model are as large as it expects. Members are records that it might have made."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.dynamics import Process
from parinv.dynamics.misfit import Misfit
from parinv.job.correction.trials import Trials
from parinv.job.correction.validation import Validation
from parinv.job.correction.verdict import Verdict
from parinv.storage.results import Result
from parinv.uncertainty.verification import add_verification

_MEMBERS, _MOST_VALUES = 200, 1500


def verify_fit(result: Result, trials: Trials, verdict: Verdict, curves: Sequence[Array]) -> None:
    """Only a stated noise can be put to the test: one taken from these residuals would suit them whatever they are."""
    stated = trials.setup.noise
    if not stated.any():
        return
    rows, observed = _sample(trials, [1] * len(curves))
    observed[:, stated == 0] = np.nan
    members = np.vstack(curves)[rows, : len(stated)] + _noise(trials, rows, stated * verdict.unexplained, np.ones(1))
    _add(result, trials, "the fitted records, with the stated noise", members, observed)


def verify_free_run(result: Result, trials: Trials, verdict: Verdict, validation: Validation, started: Misfit) -> None:
    """`started` runs through the validation records. Members differ by the fit's uncertainty too, linearised."""
    stated, stream = trials.setup.noise, trials.setup.run.stream("fresh weights")
    if verdict.is_exact and not stated.all():
        return
    levels = np.where(stated > 0, stated, np.array([*result.summary["fit_rmse"].values()]) / verdict.unexplained)
    correlations = np.where(stated > 0, 1.0, verdict.correlation)
    rows, observed = _sample(validation.trials, [max(count, 1) for count in validation.skipped])
    draws = verdict.draws(stream.generator(), _MEMBERS)
    with suppress(SolveError):  # the run's RMSE is then infinite, which says it all
        paths = validation.members(started, rows, draws, levels, correlations, stream.generator(1))
        noise = "the stated noise" if stated.all() else "noise like the fit's residuals"
        members = paths + _noise(trials, rows, levels, correlations)
        _add(result, trials, f"the validation record, with {noise}", members, observed)


def _sample(trials: Trials, skipped: Sequence[int]) -> tuple[NDArray[np.intp], Array]:
    """Evenly spread rows among all batches end to end, but for the first of each, and what was measured in them."""
    pairs = zip(trials.observed, skipped, strict=True)
    observed = np.vstack(trials.observed)[:, : len(trials.measured)]
    scored = np.concatenate([np.arange(len(each)) >= count for each, count in pairs])
    rows = np.flatnonzero(scored & ~np.isnan(observed).all(axis=1))
    rows = rows[:: len(rows) * observed.shape[1] // _MOST_VALUES + 1]
    return rows, observed[rows]


def _noise(trials: Trials, rows: NDArray[np.intp], levels: Array, correlations: Array) -> Array:
    """Member, row, quantity: AR(1) series, in which so many samples are worth one as the `correlations` say."""
    stream = trials.setup.run.stream("fresh noise")
    lengths = -1 / np.log(((correlations - 1) / (correlations + 1)).clip(1e-300)) * np.ones(len(levels))
    series = [
        Process(length, "ornstein-uhlenbeck").draw(stream.child(name), range(_MEMBERS), rows.astype(float))
        for name, length in zip(trials.measured, lengths, strict=True)
    ]
    return levels * np.stack(series, axis=2)


def _add(result: Result, trials: Trials, against: str, members: Array, observed: Array) -> None:
    if (present := ~np.isnan(observed)).any() and np.isfinite(members).all():
        add_verification(result, trials.setup.run, against, members[:, present], observed[present][None], {})
