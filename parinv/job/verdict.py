"""The verification of a fit, as its result records it."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from parinv import scores
from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.inference.run import Run
from parinv.scores.rule import Rule, build_score
from parinv.storage.results import Result
from parinv.uncertainty.verification import coverage, member_errors, rank_histogram

MEMBERS = 400
_MOST_PAIRED_OUTPUTS = 3000
_VERDICTS = {
    "calibrated": "is calibrated, as far as these data can tell",
    "inconclusive": "misses often, but these data cannot tell whether by chance",
    "too narrow": "is NOT calibrated: its spread is too narrow",
    "too wide": "is NOT calibrated: its spread is too wide",
    "too low": "is NOT calibrated: it runs too low",
    "too high": "is NOT calibrated: it runs too high",
}


def add_verification(
    result: Result,
    run: Run,
    against: str,
    members: Array,
    observed: Array,
    every_score: Mapping[str, float],
    shared_errors: Array | None = None,
) -> None:
    """Compare fresh members, noise included, with independent batches. It does not communicate."""
    batches = observed[~np.isnan(observed).all(axis=1)]
    errors = member_errors(members, batches)
    summary = {
        "against": against,
        "members": len(members),
        "rmse": np.sqrt(np.nanmean((batches - members.mean(axis=0)) ** 2)),
        **{f"member_{name}": np.median(values) for name, values in errors.items()},
        "scores": every_score,
    }
    result.arrays |= {f"verification/members/{name}": values for name, values in errors.items()}
    if ranks := rank_histogram(members, batches, run.stream("ranks").generator(), shared_errors):
        summary |= {f"coverage_{level}": coverage(members, batches, level / 100) for level in (50, 90)}
        summary |= {"calibration": ranks.verdict, "rank_p_value": ranks.p_value}
        result.arrays |= {"verification/ranks": ranks.shares, "verification/band": ranks.band}
        result.findings.append(
            f"Against {against}, the fitted ensemble {_VERDICTS[ranks.verdict]}. "
            f"Its 90% intervals hold {summary['coverage_90']:.0%} of the values."
        )
    result.summary["verification"] = summary


def every_score(
    section: Rule, members: Array, noisy: Array, observed: Array, noise: ArrayLike, positions: ArrayLike
) -> dict[str, float]:
    """Each rule's mean over the rows, with the job's settings. `noisy` are the `members` with draws of `noise`."""
    values = {"energy": scores.Energy(observed, section.fair and len(noisy) > 1)(noisy)[0]}
    if members.shape[1] <= _MOST_PAIRED_OUTPUTS:
        fits = section.weights in ("unit", "distance") or len(section.weights) == members.shape[1]
        variogram = section.model_copy(
            update={"kind": "variogram", "fair": section.fair and len(noisy) > 1}
            | ({} if fits else {"weights": "unit"})
        )
        values["variogram"] = build_score(variogram, observed, 0.0, positions)(noisy)[0]
        values["hybrid"] = section.alpha * values["energy"] + section.beta * values["variogram"]
        with suppress(SolveError):
            values["dawid-sebastiani"] = scores.DawidSebastiani(observed, noise)(members)[0]
    values["least-squares"] = scores.LeastSquares(observed, np.where(np.asarray(noise) > 0, noise, 1.0))(members)[0]
    return values
