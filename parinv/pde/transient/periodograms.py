"""Records beside a model with a random forcing: their pooled cross-periodograms against the exact cross-spectra.

That is the Dawid–Sebastiani score of their Fourier coefficients, or Whittle's likelihood. Gaps hold their conditional
means, and the periodograms get the power that those lack, as in the EM algorithm.
"""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.base.randomness import Stream
from parinv.inference.unknowns import Values
from parinv.pde.transient.bands import Bands
from parinv.pde.transient.drives import added
from parinv.pde.transient.hydrographs import ByShifts
from parinv.pde.transient.nuisances import Nuisances
from parinv.pde.transient.process import WellProcess, bridged
from parinv.pde.transient.recorder import Recorder
from parinv.pde.transient.spectra import Spectra
from parinv.pde.transient.statistics import RecordStatistics
from parinv.pde.transient.timetable import Timetable

MAX_LOGGERS, FEWEST_TIMES = 150, 24
_DRAWS = 4

BandRule = Callable[[Any], tuple[float, Any]]
"""Of the bands' matrices: a value, and its slope in each."""


class Periodograms:
    """Every rank makes one, and calls each method."""

    def __init__(self, recorder: Recorder, statistics: RecordStatistics, nuisances: Nuisances) -> None:
        lattice, loggers = recorder.lattice, recorder.loggers
        assert lattice
        if lattice.count < FEWEST_TIMES or len(recorder.sensors) > MAX_LOGGERS:
            raise InputError(
                f"forcing.std: a random forcing in time needs records of at least {FEWEST_TIMES} intervals, in at most "
                f"{MAX_LOGGERS} wells; these have {lattice.count}, in {len(recorder.sensors)}"
            )
        self.recorder, self.lattice, times = recorder, lattice, lattice.times
        columns = replace(nuisances, has_level=True).at(times, (times[0], times[-1]))
        self.bands, self.observed = (
            Bands(lattice.count, columns, not (nuisances.has_level or loggers.is_drawdown)),
            lattice.nearest(loggers),
        )
        self.spectra, self.is_gap = Spectra(recorder, self.bands, statistics), np.isnan(self.observed)
        self._timetable = Timetable.of(np.zeros(len(times), int), times, loggers.is_drawdown)[0]
        self.course = recorder.course(self._timetable)
        self.filled, self._lacking = bridged(self.observed[..., None], self.is_gap)[..., 0], np.zeros(())
        self._errors = np.zeros(self.is_gap.sum())
        self.rule: BandRule | None = None
        """If another than the default, which then holds the residuals fixed."""

    def anomalies(self, values: Values) -> tuple[Array, Array, WellProcess]:
        """The residuals less their nuisances, with conditional means in the gaps; the rest; and their law."""
        means = self.course.outputs(values)
        matrices = self.spectra.at(values)
        law = WellProcess(self.spectra.at_angles(), self.bands.angles, len(means))
        residuals = law.filled((self.observed - means)[..., None], self.is_gap, self.bands.cleaned)[..., 0]
        anomalies = self.bands.cleaned(residuals)
        if self.bands.has_level:
            anomalies += residuals.mean(axis=0)
            law.spectra[0] = matrices[0].real
        return anomalies, means + residuals - anomalies, law

    def gaps_at(self, values: Values, stream: Stream) -> dict[str, Any]:
        """What `with_gaps` takes."""
        anomalies, rest, law = self.anomalies(values)
        draws = law.drawn(np.moveaxis(stream.normal(range(_DRAWS), *rest.shape), 0, -1))
        errors = np.moveaxis(draws - law.filled(draws, self.is_gap, self.bands.cleaned), -1, 0)
        lacking = np.mean([self.bands.pooled(each) for each in errors], axis=0)
        return {
            "means": (rest + anomalies)[self.is_gap],
            "errors": errors[0][self.is_gap],
            "lacking": np.array([lacking.real, lacking.imag]),
        }

    def with_gaps(self, means: Array, errors: Array, lacking: Array) -> Self:
        other = copy(self)
        other.filled, other._errors, other._lacking = self.observed.copy(), errors, lacking[0] + 1j * lacking[1]
        other.filled[self.is_gap] = means
        return other

    def completed(self, values: Values) -> list[Any]:
        """The residuals' coefficients, with a draw in each gap."""
        residuals = self.filled - self.course.outputs(values)
        residuals[self.is_gap] += self._errors
        return self.bands.coefficients(residuals)

    def pooled(self, values: Values) -> Any:
        return self.bands.pooled(self.filled - self.course.outputs(values)) + self._lacking

    def value(self, values: Values) -> float:
        return self._scored(values)[0]

    def __call__(self, values: Values) -> tuple[float, dict[str, Array]]:
        (value, slopes, pull), response = self._scored(values), self.recorder.response
        modal, of_statistics = self.spectra.pulled_back(slopes)
        if isinstance(self.course, ByShifts):  # one adjoint sweep serves both
            return value, added(response.gradient(self.course.weights.T @ -pull, modal), of_statistics)
        return value, added(response.gradient(0 * response.gains, modal), self.course.gradient(-pull), of_statistics)

    def information(self, values: Values, groups: tuple[int, int]) -> Iterator[dict[str, Array]]:
        """Blocks of rows of gradients, whose outer products add up to the Fisher information: this group's share.

        The wells count in the order of how much of their records they have, each given those before, by its share.
        """
        shares = 1 - self.is_gap.mean(axis=0)
        order, (first, second) = np.argsort(-shares, kind="stable"), np.tril_indices(len(shares))
        roots = np.linalg.inv(_cholesky(self.spectra.at(values)[:, order][:, :, order])) @ np.eye(len(order))[order]
        own = slice(groups[0], None, groups[1])
        for halves, root, count in zip(self.spectra.slopes(), roots, self.bands.counts, strict=True):
            weights, rows = np.sqrt(count * shares[order][first] * np.where(first == second, 1, 2))[:, None], {}
            for name, half in halves.items():
                white = root.conj() @ (root @ half.reshape(len(root), -1)).reshape(half.shape)
                lower = weights * (white[first, second] + white[second, first].conj())
                rows[name] = np.vstack([lower.real, lower.imag[first > second]])[own]
            yield rows
        if self.recorder.drives.varying or self.bands.has_level:
            yield self._of_mean(np.sqrt(shares[order])[:, None] * roots, own)

    def _of_mean(self, roots: Any, own: slice) -> dict[str, Array]:
        """If it takes steps, the linearised flow stands in for it."""
        response = self.recorder.response
        weights = ByShifts(response, self.recorder.drives, self._timetable).weights
        parts = zip(self.bands.coefficients(weights), roots, self.bands.counts, strict=True)
        rows = np.vstack([np.kron(np.linalg.qr(each, "r"), np.sqrt(2 * count) * root) for each, root, count in parts])
        rows = np.linalg.qr(np.vstack([rows.real, rows.imag]), "r")[own]
        return {name: rows @ slopes for name, slopes in response.jacobian().items()}

    def _scored(self, values: Values) -> tuple[float, Any, Array]:
        """With its slopes in the matrices, and in the residuals."""
        matrices, counts = self.spectra.at(values), self.bands.counts
        if self.rule:
            self.course.outputs(values)
            return *self.rule(matrices), np.zeros(self.filled.shape)
        coefficients = self.bands.coefficients(self.filled - self.course.outputs(values))
        pooled = np.array([each.T @ each.conj() for each in coefficients]) + self._lacking
        halved = np.log(np.einsum("bii->bi", _cholesky(matrices)).real).sum(axis=1)
        precisions = np.linalg.inv(matrices)
        ratios = precisions @ pooled
        value = float(counts @ (2 * halved + np.einsum("bii->b", ratios).real))
        pulls = [2 * count * each @ own.T for count, each, own in zip(counts, coefficients, precisions, strict=True)]
        return value, counts[:, None, None] * (precisions - ratios @ precisions), self.bands.pulled_back(pulls)


def _cholesky(matrices: Any) -> Any:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        raise SolveError("the wells' cross-spectra are singular; give observations.noise") from None
