"""The verification of a fit: whether data look like members of the fitted ensemble."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from parinv import scores
from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.notes import Note
from parinv.base.randomness import Stream
from parinv.scores.rule import Rule, build_score
from parinv.storage.results import Result
from parinv.uncertainty.diagnostics import SharedError, coverage, member_errors, rank_histogram

MEMBERS = 400
_MOST_PAIRED_OUTPUTS = 3000


class ScoredRows(NamedTuple):
    """As a score takes them."""

    members: Array
    noisy: Array
    """The members with draws of the `noise`."""
    observed: Array
    noise: ArrayLike
    positions: ArrayLike


@dataclass(frozen=True)
class Trial:
    """Fresh members, noise included, beside independent batches of data: a row for each."""

    against: str
    """What the data are, as in "the held-out wells"."""
    members: Array
    observed: Array
    scored: ScoredRows | None = None
    shared: SharedError | None = None
    doubts: Sequence[Note] = ()
    """What else the fitted data say against the model."""


def verification(trial: Trial | None, rule: Rule, stream: Stream, has_guesses: bool = False) -> Result:
    """It does not communicate."""
    result = Result()
    if not trial:
        return result
    members, batches = trial.members, trial.observed[~np.isnan(trial.observed).all(axis=1)]
    errors = member_errors(members, batches)
    summary = result.summary["verification"] = {
        "against": trial.against,
        "members": len(members),
        "rmse": math.sqrt(np.nanmean((batches - members.mean(axis=0)) ** 2)),
        **{f"member_{name}": float(np.median(values)) for name, values in errors.items()},
        "scores": _every_score(rule, trial.scored) if trial.scored else {},
    }
    result.arrays |= {f"verification/members/{name}": values for name, values in errors.items()}
    if ranks := rank_histogram(members, batches, stream.generator(), trial.shared):
        summary |= {f"coverage_{level}": coverage(members, batches, level / 100) for level in (50, 90)}
        verdict = "unsuited" if trial.doubts else ranks.verdict(summary["coverage_90"])
        suits = verdict in ("calibrated", "inconclusive", "too wide")
        summary |= {"calibration": verdict, "suits": suits, "rank_p_value": ranks.p_value}
        result.arrays |= {"verification/ranks": ranks.shares, "verification/band": ranks.band}
        result.note("fit.verdict", against=trial.against, verdict=verdict, coverage=summary["coverage_90"])
        result.notes += trial.doubts or [Note("fit.cause", {"verdict": verdict, "has_guesses": has_guesses})]
    return result


def _every_score(rule: Rule, rows: ScoredRows) -> dict[str, float]:
    """Each rule's mean over the rows, with the settings of the one that was minimised."""
    members, noisy, observed, noise, positions = rows
    values = {"energy": scores.Energy(observed, rule.fair and len(noisy) > 1)(noisy)[0]}
    if members.shape[1] <= _MOST_PAIRED_OUTPUTS:
        fits = rule.weights in ("unit", "distance") or len(rule.weights) == members.shape[1]
        variogram = rule.model_copy(
            update={"kind": "variogram", "fair": rule.fair and len(noisy) > 1} | ({} if fits else {"weights": "unit"})
        )
        values["variogram"] = build_score(variogram, observed, 0.0, positions)(noisy)[0]
        values["hybrid"] = rule.alpha * values["energy"] + rule.beta * values["variogram"]
        with suppress(SolveError):
            values["dawid-sebastiani"] = scores.DawidSebastiani(observed, noise)(members)[0]
    values["least-squares"] = scores.LeastSquares(observed, np.where(np.asarray(noise) > 0, noise, 1.0))(members)[0]
    return {name: float(value) for name, value in values.items()}
