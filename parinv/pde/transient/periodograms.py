"""Records beside a model with a random forcing: their pooled cross-periodograms against the exact cross-spectra.

That is the Dawid–Sebastiani score of their Fourier coefficients, or Whittle's likelihood. Gaps hold their conditional
means, and the periodograms get the power that those lack, as in the EM algorithm.
"""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.base.randomness import Stream
from parinv.inference.unknowns import Values
from parinv.pde.transient.band_rules import EnsembleRule
from parinv.pde.transient.bands import Bands, cleaner
from parinv.pde.transient.drives import added
from parinv.pde.transient.hydrographs import ByShifts
from parinv.pde.transient.nuisances import Nuisances
from parinv.pde.transient.process import WellProcess, bridged
from parinv.pde.transient.recorder import Recorder
from parinv.pde.transient.spectra import Spectra
from parinv.pde.transient.statistics import RecordStatistics
from parinv.pde.transient.timetable import Timetable
from parinv.pde.transient.windows import WellWindow, windows_of

MAX_LOGGERS, FEWEST_TIMES = 150, 24
_DRAWS = 4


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
        self.observed, always = lattice.nearest(loggers), replace(nuisances, has_level=True)
        self.is_gap, span = np.isnan(self.observed), (times[0], times[-1])
        self.windows, self.cleaned = windows_of(self.is_gap), cleaner(always.at(times, span))
        first = times[: self.windows[0].times.stop - self.windows[0].times.start]
        has_level = not (nuisances.has_level or loggers.is_drawdown)
        self.bands = Bands(len(first), always.at(first, span), has_level, lattice.count)
        self.spectra = Spectra(recorder, self.bands, statistics)
        self._timetable = Timetable.of(np.zeros(len(times), int), times, loggers.is_drawdown)[0]
        self.course = recorder.course(self._timetable)
        self.is_off_time = bool(recorder.drives.varying) and not np.isin(loggers.times, times).all()
        """Whether the known stresses move the heads between a reading and its even time, which is then allowed for."""
        self._filled = bridged(self.observed[..., None], self.is_gap)[..., 0]
        self._errors, self._lacking = 0 * self._filled, [np.zeros(())] * len(self.windows)
        self.rules: list[EnsembleRule] = []
        """For each window, if the spectra have another than the default. The mean is then scored under fixed ones."""

    def anomalies(self, values: Values) -> tuple[Array, WellProcess]:
        """The whole records' residuals less their nuisances, with conditional means in the gaps; and their law."""
        matrices, residuals = self.spectra.at(values), self._residuals(values)
        law = WellProcess(self.spectra.at_angles(), self.bands.angles, len(residuals))
        residuals = law.filled(residuals[..., None], self.is_gap, self.cleaned)[..., 0]
        if not self.bands.has_level:
            return self.cleaned(residuals), law
        law.spectra[0] = matrices[0].real
        return self.cleaned(residuals) + residuals.mean(axis=0), law

    def gaps_at(self, values: Values, stream: Stream) -> dict[str, Array]:
        """What `with_gaps` takes."""
        self.spectra.at(values)
        spectra, residuals, bands = self.spectra.at_angles(), self._residuals(values), self.bands
        (filled, errors), found = np.zeros((2, *residuals.shape)), {}
        for number, window in enumerate(self.windows):
            own, is_gap = window.of(residuals)[..., None], window.of(self.is_gap)
            law = WellProcess(window.among(spectra), bands.angles, len(own))
            draws = law.drawn(np.moveaxis(stream.child(str(number)).normal(range(_DRAWS), *is_gap.shape), 0, -1))
            means = law.filled(np.concatenate([own, draws], axis=2), is_gap, bands.cleaned)
            misses = np.moveaxis(draws - means[..., 1:], -1, 0)
            filled[window], errors[window] = means[..., 0], misses[0]
            found[f"lacking {number}"] = np.mean([bands.pooled(each) for each in misses], axis=0).view(float)
        return found | {"filled": filled + self.course.outputs(values), "errors": errors}

    def with_gaps(self, gaps: Mapping[str, Array]) -> Self:
        other = copy(self)
        other._filled, other._errors = gaps["filled"], gaps["errors"]
        other._lacking = [gaps[f"lacking {number}"].view(complex) for number in range(len(self.windows))]
        return other

    def completed(self, values: Values) -> list[list[Any]]:
        """For each window, the residuals' coefficients, with a draw in each gap."""
        residuals = self._filled - self.course.outputs(values) + self._errors
        return [self.bands.coefficients(each.of(residuals)) for each in self.windows]

    def powers(self, values: Values) -> Array:
        """Of each well's residuals in each band; NaN if it is in no window."""
        residuals = self._filled - self.course.outputs(values)
        total, counts = np.zeros((2, len(self.bands.counts), residuals.shape[1]))
        for window, lacking in zip(self.windows, self._lacking, strict=True):
            total[:, window.wells] += np.einsum("bii->bi", self.bands.pooled(window.of(residuals)) + lacking).real
            counts[:, window.wells] += 1
        return total / np.where(counts, counts, np.nan)

    def value(self, values: Values) -> float:
        return self._scored(values)[0]

    def __call__(self, values: Values) -> tuple[float, dict[str, Array]]:
        (value, slopes, pull), response = self._scored(values), self.recorder.response
        modal, of_statistics = self.spectra.pulled_back(slopes)
        if isinstance(self.course, ByShifts):  # one adjoint sweep serves both
            return value, added(response.gradient(self.course.weights.T @ -pull, modal), of_statistics)
        return value, added(response.gradient(0 * response.gains, modal), self.course.gradient(-pull), of_statistics)

    def information(self, values: Values, own: slice) -> Iterator[dict[str, Array]]:
        """Blocks of rows of gradients, whose outer products add up to the Fisher information; of each, these rows."""
        matrices = self.spectra.at(values)
        whitenings = [self._whitening(window, matrices) for window in self.windows]
        for band, halves in enumerate(self.spectra.slopes()):
            parts = [_rows(halves, roots[band], self.bands.counts[band] * shares) for roots, shares in whitenings]
            yield {name: np.vstack([each[name] for each in parts])[own] for name in halves}
        if self.recorder.drives.varying or self.bands.has_level:
            yield self._of_mean([np.sqrt(shares)[:, None] * roots for roots, shares in whitenings], own)

    def _whitening(self, window: WellWindow, matrices: Any) -> tuple[Any, Array]:
        """Its wells count in the order of how much of it they have read, each given those before, by that share."""
        shares = 1 - window.of(self.is_gap).mean(axis=0)
        ordered = window._replace(wells=window.wells[order := np.argsort(-shares, kind="stable")])
        return np.linalg.inv(_cholesky(ordered.among(matrices))) @ np.eye(len(matrices[0]))[ordered.wells], shares[
            order
        ]

    def _of_mean(self, whitenings: list[Any], own: slice) -> dict[str, Array]:
        """If it takes steps, the linearised flow stands in for it."""
        response = self.recorder.response
        weights, rows = (
            ByShifts(response, self.recorder.drives, self._timetable).weights,
            np.empty((0, response.gains.size)),
        )
        for window, roots in zip(self.windows, whitenings, strict=True):
            parts = zip(self.bands.coefficients(weights[window.times]), roots, self.bands.counts, strict=True)
            more = np.vstack([np.kron(np.linalg.qr(each, "r"), np.sqrt(2 * n) * root) for each, root, n in parts])
            rows = np.linalg.qr(np.vstack([rows, more.real, more.imag]), "r")
        return {name: rows[own] @ slopes for name, slopes in response.jacobian().items()}

    def _residuals(self, values: Values) -> Array:
        if not self.is_off_time:
            return self.observed - self.course.outputs(values)
        loggers = self.recorder.loggers
        return self.lattice.nearest(replace(loggers, values=loggers.values - self.recorder.means(values)))

    def _scored(self, values: Values) -> tuple[float, Any, Array]:
        """With its slopes in the matrices, and in the residuals."""
        matrices, residuals = self.spectra.at(values), self._filled - self.course.outputs(values)
        total, slopes, pull = 0.0, np.zeros_like(matrices), np.zeros_like(residuals)
        for number, window in enumerate(self.windows):
            value, own, pull[window] = self._of_window(number, window.among(matrices), window.of(residuals))
            slopes[:, window.wells[:, None], window.wells] += own
            total += value
        return total, slopes, pull

    def _of_window(self, number: int, matrices: Any, residuals: Array) -> tuple[float, Any, Array]:
        coefficients, counts = self.bands.coefficients(residuals), self.bands.counts
        precisions = self.rules[number].precisions if self.rules else np.linalg.inv(matrices)
        ratios = precisions @ (np.array([each.T @ each.conj() for each in coefficients]) + self._lacking[number])
        if self.rules:
            value, slopes = self.rules[number](matrices)
        else:
            value = 2 * counts @ np.log(np.einsum("bii->bi", _cholesky(matrices)).real).sum(axis=1)
            slopes = counts[:, None, None] * (precisions - ratios @ precisions)
        pulls = [2 * count * each @ own.T for count, each, own in zip(counts, coefficients, precisions, strict=True)]
        return float(value + counts @ np.einsum("bii->b", ratios).real), slopes, self.bands.pulled_back(pulls)


def _rows(halves: Mapping[str, Any], root: Any, counts: Array) -> dict[str, Array]:
    """The entries of a whitened matrix's derivative, each with the weight of its row."""
    first, second = np.tril_indices(len(root))
    weights, rows = np.sqrt(counts[first] * np.where(first == second, 1, 2))[:, None], {}
    for name, half in halves.items():
        white = root.conj() @ np.tensordot(root, half, 1)
        lower = weights * (white[first, second] + white[second, first].conj())
        rows[name] = np.vstack([lower.real, lower.imag[first > second]])
    return rows


def _cholesky(matrices: Any) -> Any:
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        raise SolveError("the wells' cross-spectra are singular; give observations.noise") from None
