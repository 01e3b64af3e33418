"""The voltage between a PMU's samples, and the state of rest before them."""

import math
from collections.abc import Mapping
from copy import copy
from typing import Self

import numpy as np
from scipy.fft import dct, idct
from scipy.interpolate import CubicSpline
from scipy.ndimage import convolve1d, maximum_filter1d, median_filter
from scipy.special import expit

from parinv.base.chain import Array, Mask
from parinv.dynamics import Timeline
from parinv.grid.case import Phasors
from parinv.grid.plant.reading import Stretch
from parinv.inference.unknowns import Scalar

_FIRST_SAMPLES, _END_SAMPLES = 15, 5
_REST = {"magnitude": 0.01, "angle": 0.01, "slip": 0.1, "p": 0.02, "q": 0.02}
"""How far the state of rest may be from the first samples, in per unit, radians and radians a second."""
_NEIGHBOURS, _SUDDEN, _LEAST_JUMP, _LEAST_SHARE, _MOST_JUMPS = 7, 10.0, 5e-4, 0.1, 12
"""A jump is so many times the noise, and no mere tail of a larger one."""
_PARTS = 16
"""Into which an interval with a jump is cut."""
_USUAL_LAG, _AFTERMATH = 0.05, 0.3
"""In seconds."""
_PER_THIRD_DIFFERENCE = 1.4826 / math.sqrt(20)
"""The deviation of white noise, over the median size of its third differences."""
_BAND, _ONLY_NOISE = 21, 1.5
"""A band of so many frequencies is all noise unless it has so many times the noise's power."""


class VoltageDrive:
    """The `unknowns` are what the samples leave open. Their names start with the stretch's.

    A grid is never quite at its nominal frequency, so angles are taken in a frame that turns as the first ones do.
    A switch that is put half a sample late would shift a whole swing, so each jump of the voltage has its time fitted.
    """

    def __init__(self, name: str, stretch: Stretch, dt: float) -> None:
        self.name, self.stretch, event = name, stretch, stretch.event
        times, voltage = stretch.times - stretch.times[0], np.transpose([stretch.magnitude, stretch.angle])
        spikes = _spikes(times, voltage) ^ _spikes(times, np.nan_to_num(stretch.powers))
        self.spikes = int(spikes.sum())
        """How many single samples were set aside, because only the voltage or only the power shows them."""
        self.observed = np.where(spikes[:, None], np.nan, stretch.powers)
        knots, voltage = times[~spikes], voltage[~spikes]
        jumps = _jumps(knots, voltage)
        stops = [np.linspace(knots[row], knots[row + 1], _PARTS + 1)[1:-1] for row in jumps]
        at = (event.at or math.inf) - stretch.times[0]
        self.timeline = Timeline.through(times, dt, np.concatenate([*stops, [at]]))
        fine = self.timeline.times
        is_made = (at > 0) & (fine >= at - 1e-9)
        self.steps = {"exciter step": event.voltage_step * is_made, "governor step": event.power_step * is_made}
        self._samples = knots, voltage, jumps
        voltage = _without_noise(knots, voltage, jumps)
        self._voltage = _between(knots, voltage, list(jumps), fine)
        self._jumps = [(knots[row], knots[row + 1], size) for row, size in jumps.items()]

        first = slice(max(min(_FIRST_SAMPLES, *(row + 1 for row in jumps), len(knots)), 2))
        slip, angle = np.polyfit(knots[first], voltage[first, 1], 1)
        known = self.observed[np.isfinite(self.observed).all(axis=1)][first]
        p, q = np.median(known, axis=0)
        starts = {"magnitude": np.median(voltage[first, 0]), "angle": angle, "slip": slip, "p": p, "q": q}
        own = {key: Scalar(float(start), std=_REST[key]) for key, start in starts.items()}
        own |= {f"jump_{number + 1}": Scalar(0.5, (-0.1, 1.1), std=0.3) for number in range(len(jumps))}
        if stretch.deviation is not None:
            own["lag"] = Scalar(_USUAL_LAG, std=_USUAL_LAG)
            self._rate = CubicSpline(times, stretch.deviation - slip)(fine)
        self.unknowns = {f"{name}.{key}": scalar for key, scalar in own.items()}

    def with_noise(self, generator: np.random.Generator, sign: int) -> Self:
        """With as much again as the voltage's samples seem to have."""
        (knots, voltage, jumps), noisy = self._samples, copy(self)
        voltage = _without_noise(knots, voltage + sign * generator.normal(0, _noise(voltage), voltage.shape), jumps)
        noisy._voltage = _between(knots, voltage, list(jumps), self.timeline.times)
        return noisy

    def start(self, values: Mapping[str, Array]) -> tuple[Phasors, Phasors]:
        """The voltage and the power at rest, for values with an entry for each path."""
        magnitude, p, q = (values[f"{self.name}.{key}"] for key in ("magnitude", "p", "q"))
        return magnitude.astype(complex), (p + 1j * q).astype(complex)

    def voltage(self, values: Mapping[str, Array]) -> tuple[Array, Array]:
        """Its magnitude and its angle, each as (path, time)."""
        times, own = self.timeline.times, {name.partition(".")[2]: values[name][:, None] for name in self.unknowns}
        angle = self._voltage[:, 1] - own["angle"] - own["slip"] * times
        magnitude = np.tile(self._voltage[:, 0], (len(angle), 1))
        if "lag" in own:  # a PMU's frequency is the rate of an angle that lags the voltage's
            angle += own["lag"] * self._rate
        for number, (begin, end, size) in enumerate(self._jumps, 1):
            inside = (begin < times) & (times < end)
            shares = (times[inside] - begin) / (end - begin)
            rise = expit(2 * _PARTS * (np.concatenate([[0.0], shares, [1.0]]) - own[f"jump_{number}"]))
            ahead = (rise[:, 1:-1] - rise[:, :1]) / (rise[:, -1:] - rise[:, :1]) - shares
            magnitude[:, inside] += size[0] * ahead
            angle[:, inside] += size[1] * ahead
        return magnitude, angle


def _noise(series: Array) -> Array:
    return _PER_THIRD_DIFFERENCE * np.median(np.abs(np.diff(series, 3, axis=0)), axis=0)


def _excess(times: Array, series: Array) -> tuple[Array, float]:
    """What each step of some series has beyond its neighbours' trend, and the size from which that is sudden."""
    gaps = np.diff(times)[:, None]
    slopes = np.diff(series, axis=0) / gaps
    excess = gaps * (slopes - median_filter(slopes, (_NEIGHBOURS, 1), mode="mirror"))
    return excess, max(_SUDDEN * float(np.hypot(*_noise(series))), _LEAST_JUMP)


def _spikes(times: Array, series: Array) -> Mask:
    """The samples that leave their neighbours, which agree with each other."""
    excess, sudden = _excess(times, series)
    out, net = np.hypot(*excess[:-1].T), np.hypot(*(excess[:-1] + excess[1:]).T)
    return np.pad((out > sudden) & (net < np.maximum(_LEAST_SHARE * out, sudden / 2)), 1)


def _jumps(times: Array, voltage: Array) -> dict[int, Array]:
    """The size of each, by the sample before it."""
    excess, sudden = _excess(times, voltage)
    sizes = np.hypot(*excess.T)
    rows = np.flatnonzero((sizes > sudden) & (sizes > _LEAST_SHARE * maximum_filter1d(sizes, _NEIGHBOURS)))
    return {int(row): excess[row] for row in np.sort(rows[np.argsort(-sizes[rows])[:_MOST_JUMPS]])}


def _without_noise(times: Array, voltage: Array, jumps: Mapping[int, Array]) -> Array:
    """By Wiener's filter. The plant did not answer the PMU's noise, and a fit would conclude that it answers little."""
    smooth, even = voltage.copy(), np.linspace(0, times[-1], round(times[-1] / np.median(np.diff(times))) + 1)
    for row, size in jumps.items():
        smooth[row + 1 :] -= size
    cleaned = []
    for series in smooth.T:
        # A slope at either end would spread over all frequencies.
        first, last = (np.polyfit(times[end], series[end], 1)[0] for end in np.s_[:_END_SAMPLES, -_END_SAMPLES:])
        level = np.interp(even, times, series - times * (first + (last - first) * times / (2 * times[-1])))
        variance = _noise(level) ** 2
        waves = dct(level - level.mean(), norm="ortho")
        power = convolve1d(waves**2, np.full(_BAND, 1 / _BAND))
        shares = np.divide(variance, power, out=np.ones(len(even)), where=power > _ONLY_NOISE * variance)
        cleaned.append(np.interp(times, even, idct(shares * waves, norm="ortho")))
    # Just after a jump the fast changes are real.
    since = times[:, None] - times[list(jumps)]
    kept = np.where(since < 0, 0.0, np.exp(-((since / _AFTERMATH) ** 2))).max(axis=1, initial=0.0)
    return voltage - (1 - kept[:, None]) * np.transpose(cleaned)


def _between(knots: Array, voltage: Array, jumps: list[int], times: Array) -> Array:
    """Straight lines would take a share off every swing, so splines serve wherever there is no jump."""
    values = np.transpose([np.interp(times, knots, series) for series in voltage.T])
    for rows in np.split(np.arange(len(knots)), np.array(jumps, dtype=int) + 1):
        if len(rows) > 2:
            inside = (knots[rows[0]] <= times) & (times <= knots[rows[-1]])
            values[inside] = CubicSpline(knots[rows], voltage[rows])(times[inside])
    return values
