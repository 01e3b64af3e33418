"""How well an ensemble predicts observations: ranks, coverage, errors and structural similarity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from parinv.base.chain import Array

BINS = 10
_TRIALS, _SHIFTED = 1000, 100
_HOLDING, _FAILING = 0.85, 0.5
"""90% intervals that hold less than the first share are in doubt, and than the second have failed, even by chance."""


class Similarity(NamedTuple):
    """The factors of the structural similarity index (Wang et al., 2004), taken over a whole signal."""

    luminance: float
    contrast: float
    structure: float

    @property
    def ssim(self) -> float:
        return self.luminance * self.contrast * self.structure

    def summary(self) -> dict[str, float]:
        return {"ssim": self.ssim, **self._asdict()}


def similarity(a: Array, b: Array, span: float, average: Callable[[Array], float] = np.mean) -> Similarity:
    """With the usual constants (0.01 span)² and (0.03 span)², where `span` is the range of the reference."""
    c1, c2 = (0.01 * (span or 1.0)) ** 2, (0.03 * (span or 1.0)) ** 2
    mean_a, mean_b = average(a), average(b)
    a, b = a - mean_a, b - mean_b
    variance_a, variance_b = average(a * a), average(b * b)
    spreads = np.sqrt(variance_a * variance_b)
    return Similarity(
        float((2 * mean_a * mean_b + c1) / (mean_a**2 + mean_b**2 + c1)),
        float((2 * spreads + c2) / (variance_a + variance_b + c2)),
        float((average(a * b) + c2 / 2) / (spreads + c2 / 2)),
    )


@dataclass(frozen=True)
class RankHistogram:
    shares: Array
    """Of the observed values, by the tenth of the ensemble in which they fall."""
    band: Array
    """(2, bins): where 95% of the shares would lie if the observations came from the ensemble's distribution."""
    p_value: float
    """How often they would then slope or bend this much."""

    def verdict(self, coverage: float) -> str:
        """Given the share of the values that are inside their 90% intervals."""
        below, above = self.shares[[0, -1]] * BINS
        # With enough data any flaw is significant, so it must also be large enough to matter.
        is_flawed = self.p_value < 0.01 and np.abs(self.shares * BINS - 1).max() >= 0.15
        if coverage >= _FAILING and not is_flawed:
            return "calibrated" if coverage >= _HOLDING else "inconclusive"
        if min(below, above) > 1:
            return "too narrow"
        if max(below, above) < 1:
            return "too wide"
        return "too low" if above > below else "too high"


class SharedError(NamedTuple):
    """An error that all batches have in common, such as that of a fitted field."""

    shifts: Array
    """The part of each member that stands for it."""
    spread: float = 0.0
    """The standard error of the logarithm of the members' spread."""


def rank_histogram(
    members: Array, observed: Array, generator: np.random.Generator, shared: SharedError | None = None
) -> RankHistogram | None:
    """For (Ns, M) members and (n, M) independent batches with gaps; None if the members do not differ.

    The outputs of one batch are correlated, so counting statistics would make the band far too narrow. It comes from
    ranking members among their fellows instead.
    """
    varied = np.ptp(members, axis=0) > 1e-12 * np.abs(members).max(axis=0)
    members, observed = members[:, varied], observed[:, varied]
    present, count, ordered = ~np.isnan(observed), len(members), np.sort(members, axis=0)
    if not present.any():
        return None

    def bins(ranks: NDArray[np.intp], of: int) -> NDArray[np.intp]:
        return (BINS * (ranks + generator.random(ranks.shape)) / of).astype(np.intp)

    def shares_of(batches: Array) -> Array:
        ranks = np.column_stack([np.searchsorted(*pair) for pair in zip(ordered.T, batches.T, strict=True)])
        found = bins(ranks, count + 1)[~np.isnan(batches)]
        return np.bincount(found, minlength=BINS) / len(found)

    shares = shares_of(observed)
    own_bins = bins(members.argsort(axis=0, kind="stable").argsort(axis=0), count)
    trials = np.zeros((_TRIALS, BINS))
    for mask, batches in zip(*np.unique(present, axis=0, return_counts=True), strict=True):
        histograms = np.stack([(own_bins[:, mask] == number).sum(axis=1) for number in range(BINS)], axis=1)
        trials += generator.multinomial(batches, np.full(count, 1 / count), _TRIALS) @ histograms
    # Against many batches, the ensemble's own sampling error counts too.
    deviations = (trials / present.sum() - 1 / BINS) * np.sqrt(1 + len(observed) / count)
    if shared:
        errors, centre = shared.shifts[:_SHIFTED, varied], members.mean(axis=0)
        own = members[:_SHIFTED] - errors - centre
        factors = np.exp(shared.spread * (generator.standard_normal(len(errors)) - shared.spread))
        shifted = np.array([shares_of(centre + f * own + error) for f, error in zip(factors, errors, strict=True)])
        # The trials hold one error for each batch already, which is all there is to it for a single batch.
        deviations += generator.choice(shifted - shifted.mean(axis=0), _TRIALS) * np.sqrt(1 - 1 / len(observed))
    # Neyman's smooth test: a slope means a bias and a bend a wrong spread, while other bumps mean little.
    shapes = np.linalg.qr(np.vander(np.arange(BINS), 3, increasing=True))[0][:, 1:]
    worse = np.sum((deviations @ shapes) ** 2, axis=1) >= np.sum((shares @ shapes) ** 2) - 1e-12
    band = (1 / BINS + np.quantile(deviations, [0.025, 0.975], axis=0)).clip(0, 1)
    return RankHistogram(shares, band, float(worse.mean()))


def coverage(members: Array, observed: Array, level: float) -> float:
    """The share of the observed values inside the ensemble's central interval."""
    low, high = np.quantile(members, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
    return float(np.sum((observed >= low) & (observed <= high)) / np.sum(~np.isnan(observed)))


def member_errors(members: Array, observed: Array) -> dict[str, Array]:
    """RMSE, and SSIM with its factors, of each member against one batch; they take the batches in turn."""
    rows = []
    for number, member in enumerate(members):
        batch = observed[number % len(observed)]
        ours, theirs = member[~np.isnan(batch)], batch[~np.isnan(batch)]
        rows.append(
            {"rmse": np.sqrt(np.mean((ours - theirs) ** 2)), **similarity(ours, theirs, np.ptp(theirs)).summary()}
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
