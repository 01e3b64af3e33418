"""The exact cross-spectra of the wells under the random forcing, pooled in bands, and their gradients."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from parinv.base.chain import Array
from parinv.base.parallel import share_of, stacked, summed
from parinv.inference.unknowns import Values
from parinv.pde.geometry import Indices
from parinv.pde.transient.bands import Bands
from parinv.pde.transient.drives import added
from parinv.pde.transient.recorder import Recorder

if TYPE_CHECKING:
    from parinv.pde.transient.statistics import RecordStatistics

_STEP = 1e-5


class Powers(NamedTuple):
    """All that the statistics decide."""

    of_modes: Array
    of_shifts: Any
    """For each band, on each pair of shifts."""
    of_errors: Array
    """For each band and well."""
    central: Any
    """For each band, the mean of its angles' weights on the shifts."""


class Spectra:
    """All is at the values last given to `at`. Every rank calls each method, and takes its share of the modes."""

    def __init__(self, recorder: Recorder, bands: Bands, statistics: "RecordStatistics") -> None:
        assert recorder.lattice
        self._recorder, self._bands, self._statistics, self._lattice = recorder, bands, statistics, recorder.lattice
        self._shape = len(recorder.shifts), len(recorder.sensors)
        self._world, own = recorder.layout.world, share_of(recorder.layout.world, recorder.forcing.modes)
        self._own = slice(own.start, own.stop)
        self._names = list(dict.fromkeys([*recorder.forcing.statistics, *statistics.names]))
        # The shifts' weights cancel by a thousandfold. Mixed first, they do so once, and not again in each product.
        weights = recorder.shifts.of_frequencies(bands.angles, self._lattice.interval)
        basis, self._mixing = np.linalg.qr(np.vstack([weights.real, weights.imag]))
        self._weights = basis[: len(weights)] + 1j * basis[len(weights) :]
        self._pairs = self._weights[:, :, None] * self._weights[:, None].conj()

    def at(self, values: Values) -> Any:
        """(bands, wells, wells)"""
        self._recorder.response.hold(values)
        self._modal = self._mixed(self._mixing, self._recorder.response.modal[:, self._own])
        self._values, self._powers = values, self._powers_at(values)
        self._products = self._products_of(self._powers.of_modes)
        return _combined(self._powers.of_shifts, self._products, self._powers.of_errors)

    def at_angles(self) -> Any:
        """The spectra themselves, at the bands' angles."""
        forcing, errors = self._in_time(self._values)
        return _combined(forcing[:, None, None] * self._pairs, self._products, errors)

    def covariance(self, places: Indices) -> Array:
        """Among the wells at these times of the lattice, time after time."""
        count = 4 * max(self._lattice.count, int(np.ptp(places)))
        lags, which = np.unique(np.abs(places[:, None] - places), return_inverse=True)
        spectra, angles = self.at_angles(), np.log((2 * np.pi * np.fft.rfftfreq(count)).clip(1e-300))
        hats = (np.interp(angles, np.log(self._bands.angles), each) for each in np.eye(len(spectra)))
        waves = np.array([np.fft.ifft(hat * np.r_[0.5, np.ones(len(hat) - 2), 0.5], count)[lags] for hat in hats])
        blocks = 2 * np.tensordot(waves.T, spectra, 1).real[which.reshape(len(places), -1)]
        blocks = np.where((places[:, None] < places)[..., None, None], blocks.swapaxes(2, 3), blocks)
        return blocks.swapaxes(1, 2).reshape(len(places) * self._shape[1], -1)

    def pulled_back(self, slopes: Any) -> tuple[Array, dict[str, Array]]:
        """The cotangent of the response's `modal`, and the statistics' gradients, of Σ tr(slope × matrix)."""
        powers, modal, (shifts, wells) = self._powers, self._modal, self._shape
        flat = slopes.transpose(0, 2, 1).reshape(len(slopes), -1)
        of_products = (powers.of_shifts.reshape(len(flat), -1).T @ flat).real.reshape(shifts, shifts, wells, wells)
        pushed = of_products.transpose(0, 2, 1, 3).reshape(len(modal), -1) @ modal
        of_modal = self._mixed(self._mixing.T, 2 * pushed * powers.of_modes[self._own])
        whole = stacked(self._world, np.vstack([np.sum(pushed * modal, axis=0), of_modal]).T).T
        cotangents = whole[0], flat @ self._products.T, np.einsum("bii->bi", slopes).real
        gradients = {
            name: np.array([[sum(np.vdot(a.conj(), b).real for a, b in zip(cotangents, changes, strict=False))]])
            for name, changes in self._changes()
        }
        return whole[1:], gradients

    def slopes(self) -> Iterator[dict[str, Any]]:
        """For each band, by name, (wells, wells, entries). With its adjoint, that is the derivative of its matrix.

        A band is narrow, so here one set of weights stands for it. That holds for every unknown alike, or else those
        that the records cannot tell apart would seem to differ.
        """
        powers, changes = self._powers, dict(self._changes())
        modal = self._mixed(self._mixing, self._recorder.response.modal).reshape(*self._shape, -1)
        for band, weights in enumerate(powers.central):
            responses = np.tensordot(weights, modal, 1)
            against = responses.conj() * powers.of_modes
            of_statistics = {
                name: (np.tensordot(each.central[band], modal, 1) @ against.T)[..., None]
                + (responses * each.of_modes @ responses.conj().T + np.diag(each.of_errors[band]))[..., None] / 2
                for name, each in changes.items()
            }
            yield added(self._recorder.response.slopes_against(weights @ self._mixing, against), of_statistics)

    def _mixed(self, mixing: Array, modal: Array) -> Array:
        return (mixing @ modal.reshape(len(mixing), modal.size // len(mixing))).reshape(modal.shape)

    def _products_of(self, powers: Array) -> Array:
        """(pairs of shifts, pairs of wells)"""
        modal, (shifts, wells) = self._modal, self._shape
        scaled = modal * np.sqrt(powers[self._own])
        products = summed(self._world, scaled @ scaled.T)
        return products.reshape(shifts, wells, shifts, wells).transpose(0, 2, 1, 3).reshape(shifts**2, wells**2)

    def _in_time(self, values: Values) -> tuple[Array, Array]:
        """At the angles: the spectrum of the forcing, and that of each well's errors."""
        statistics, lattice, angles = self._statistics, self._lattice, self._bands.angles
        drift = statistics.drift(values) ** 2 * _red(angles, statistics.persistence(values) * lattice.count)
        errors = drift[:, None] + statistics.noises(values, self._recorder.loggers.wells) ** 2
        return _red(angles, statistics.duration(values) / lattice.interval), errors

    def _powers_at(self, values: Values) -> Powers:
        (forcing, errors), windows = self._in_time(values), self._bands.windows
        ahead, back = (np.tensordot(windows[:, sign] * forcing, self._pairs, 1) for sign in (0, 1))
        errors = windows.sum(axis=1) @ errors
        errors[: self._bands.has_level] += len(self._bands) * (self._statistics.offset(values) or 0.0) ** 2
        power = windows * forcing
        central = (power[:, 0] @ self._weights + power[:, 1] @ self._weights.conj()) / np.sqrt(power.sum(axis=(1, 2)))[
            :, None
        ]
        return Powers(self._recorder.amplitudes(values) ** 2, ahead + back.conj(), errors, central)

    def _changes(self) -> Iterator[tuple[str, Powers]]:
        """By central differences: the powers are cheap and smooth."""
        for name in self._names:
            value = self._values[name]
            less, more = (self._powers_at({**self._values, name: value * (1 + way * _STEP)}) for way in (-1, 1))
            yield name, Powers(*((b - a) / (2 * _STEP * value[0]) for a, b in zip(less, more, strict=True)))


def _red(angles: Array, intervals: float) -> Array:
    """The spectrum of a series of unit variance, whose correlation falls by e over so many intervals."""
    kept = np.exp(-1 / intervals)
    return -np.expm1(-2 / intervals) / ((1 - kept) ** 2 + 4 * kept * np.sin(angles / 2) ** 2)


def _combined(of_shifts: Any, products: Array, errors: Array) -> Any:
    count, wells = errors.shape
    weights = of_shifts.reshape(count, -1)
    matrices = (weights.real @ products + 1j * (weights.imag @ products)).reshape(count, wells, wells)
    return matrices + errors[:, None] * np.eye(wells)
