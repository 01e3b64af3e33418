"""Other data that a fitted model might have given, where the batches are too few to show their own scatter."""

import math
from dataclasses import replace

import numpy as np
from scipy import fft, ndimage

from parinv.base.chain import Array, Feature
from parinv.inference.ensembles import all_members
from parinv.series.first_row import WithFittedStart
from parinv.series.objective import BatchScores
from parinv.series.setup import Setup

ENOUGH_BATCHES = 20
_MADE_BATCHES, _MADE_VALUES = 200, 2**24


def made_rows(setup: Setup, total: BatchScores, mapped: Feature, point: Array, values_each: int) -> list[Array]:
    """For each experiment, with the same gaps: (draw, batch, row, output). A draw has `values_each` samples."""
    stream = setup.stream.child("errors")
    wanted = max(_MADE_BATCHES, 4 * len(point))
    affordable = max(_MADE_VALUES // values_each, ENOUGH_BATCHES, len(point) + 2)
    draws, made, first = min(math.ceil(wanted / total.batches) + 1, affordable), [], 0
    for number, (_, _, ensemble, rows) in enumerate(total.experiments):
        forcing = replace(ensemble.draws, stream=stream.child(f"forcing {number}"), budget=0)
        fresh, count = replace(ensemble, derivatives="none", draws=forcing), draws * len(rows)
        members = all_members(fresh, point, count if setup.model.processes else 1, setup.run.layout)
        if setup.model.processes:
            white = stream.child("noise").normal(range(first, first + count), *members.shape[1:])
            values = mapped(members + setup.noise_at(point) * white)[0]
        else:
            fitted = mapped(members)[0]
            taken = len(point) - len(setup.sensors) + (len(fresh.rows) if isinstance(fresh, WithFittedStart) else 0)
            residuals = rows.reshape(-1, *fitted.shape[1:]) - np.tile(fitted, (len(rows), 1, 1))
            white = stream.normal(range(first, first + draws), *residuals.shape)
            values = rows.reshape(residuals.shape) - residuals + _coloured(white, residuals, fitted, taken)
        made.append(np.where(np.isnan(rows), np.nan, values.reshape(draws, *rows.shape)))
        first += count
    return made


def _coloured(white: Array, residuals: Array, fitted: Array, parameters: int) -> Array:
    """Noise with the smoothed spectrum of each series' residuals, which are (row, time, series)."""
    times, present = residuals.shape[1], np.maximum((~np.isnan(residuals)).sum(axis=(0, 1)), 1)
    power = (np.abs(fft.fft(np.nan_to_num(residuals), axis=1)) ** 2).sum(axis=0) / present
    # The fit has emptied as many frequencies as it has parameters, so the band must be several times as wide.
    band = min(max(math.isqrt(times), 10 * parameters // len(residuals)) | 1, times)
    power = ndimage.uniform_filter1d(power, band, axis=0, mode="wrap") / max(1 - parameters / present.sum(), 0.1)
    amplitude = np.sqrt(power.clip(0)) + 1e-9 * np.abs(fitted).max(axis=(0, 1))
    return fft.ifft(amplitude * fft.fft(white, axis=2), axis=2).real
