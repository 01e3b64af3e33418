"""The covariances of the PMUs' series under fluctuating loads, with their derivatives. Groups share the frequencies."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

from parinv.base.chain import Array
from parinv.base.parallel import Layout, blocks_of, summed, together
from parinv.dynamics.lags import Filters, Lags, adapted_panels, fading, fading_slope
from parinv.dynamics.spectra import CrossSpectra
from parinv.grid.linear import LinearGrid, LinearGridAt

_FIRST_EDGES = np.array([0, 0.06, 0.2, 0.5, 0.9, 1.4, 2.2, 4, 10])
"""In hertz."""
_AT_ONCE = 80


class Inputs(NamedTuple):
    """All that the covariances depend on; or a step or a gradient in that, with `np.concatenate` for one vector."""

    numbers: Array
    """The linear grid's."""
    length: Array
    """The loads' correlation time."""
    reactive: Array
    """The variance of their reactive noise, over that of their scaling."""
    noise: Array
    """Of each meter's samples."""
    incoherence: Array
    """For each meter, the size of a further error that is like its own fluctuations and independent of all else."""


@dataclass(frozen=True)
class Fluctuations:
    linear: LinearGrid
    filters: Filters
    scales: Array
    """Of the meters."""
    length: int
    """How many lags are wanted."""
    decay: float
    """Added to every mode's, so that one with none of its own has a finite variance."""
    floor: Array
    """Covariances that are added to each series, at each lag."""
    layout: Layout

    def split(self, vector: Array) -> Inputs:
        return Inputs(*np.split(vector, len(self.linear.start) + np.array([0, 1, 2, 2 + len(self.scales)])))

    def resolved(self, inputs: Inputs, seconds: float) -> Lags:
        """Frequencies that are enough near these inputs, for records of so many `seconds`."""
        filters, grid, steps = self.filters, self.linear.at(inputs.numbers), inputs.length[0] / self.filters.step

        def spectra(angles: Array) -> Any:
            found = np.zeros((len(angles), len(self.scales), len(self.scales)), complex)
            with together(self.layout.world):
                for part in blocks_of(self.layout.share(len(angles)), _AT_ONCE):
                    found[part] = self.spectra(grid, inputs, angles[part]).matrices
            return summed(self.layout.across, found)

        def noise(angles: Array) -> Array:
            passed = filters.stride * np.abs(inputs.noise * filters.smooth(angles, filters.differences)) ** 2
            return (passed + filters.hop * self.floor[0]) / fading(angles, steps)[:, None]

        edges = 2 * np.pi * filters.step * _FIRST_EDGES
        edges = np.append(edges[edges < 0.7 * np.pi], np.pi)
        panels = adapted_panels(edges, spectra, noise, filters.hop * self.length, seconds / filters.step)
        return Lags(filters, self.length, self.layout.world.bcast(panels), steps)

    def spectra(self, grid: LinearGridAt, inputs: Inputs, angles: Array) -> CrossSpectra:
        gains = self.scales * self.filters.smooth(angles, self.filters.differences)
        return CrossSpectra(grid.network, self.filters.s(angles) + self.decay, gains, np.append(1.0, inputs.reactive))


class FluctuationsAt:
    """Its `lags` are E[y(t + lag) y(t)ᵀ]. Every rank makes one, and calls each method."""

    def __init__(self, model: Fluctuations, rule: Lags, inputs: Inputs) -> None:
        self._model, self._rule, self._inputs, layout = model, rule, inputs, model.layout
        share = layout.share(len(rule.angles))
        self._own, self._series = slice(share.start, share.stop), np.arange(len(model.scales))
        angles, steps = rule.angles[self._own], inputs.length[0] / model.filters.step
        with together(layout.world):
            self.grid = model.linear.at(inputs.numbers)
            with layout.dividing(len(rule.angles)):
                self._spectra = model.spectra(self.grid, inputs, angles)
        self._fading = (fading(angles, steps) / fading(angles, rule.steps))[:, None, None]
        by_length = self._spectra.matrices * (fading_slope(angles, steps) / inputs.length[0])[:, None, None]
        self._by_statistics = np.array([by_length, self._spectra.parts[1]])
        self._of_noise = model.filters.of_noise(model.length)
        self.lags = summed(layout.across, rule(self._fading * self._spectra.matrices, self._own))
        self._own_lags = self.lags[:, self._series, self._series]
        self._growth = 1 + np.diag(inputs.incoherence**2)
        self.lags[:, self._series, self._series] += self._errors(inputs.noise**2, inputs.incoherence**2) + model.floor

    def among(self, team: MPI.Intracomm) -> "FluctuationsAt":
        """With the frequencies shared by these groups alone."""
        layout = self._model.layout
        if team.size == layout.groups:
            return self
        return FluctuationsAt(replace(self._model, layout=Layout(team, team, layout.within)), self._rule, self._inputs)

    def pull_back(self, of_lags: Array) -> Array:
        """A gradient in the inputs."""
        cotangents = self._fading * self._rule.pull_back(self._growth * of_lags, self._own)
        of_statistics = np.tensordot(self._by_statistics, cotangents, 3).real
        with self._model.layout.dividing(len(self._rule.angles)):
            share = np.append(self._spectra.pull_back(cotangents), of_statistics)
        whole = summed(self._model.layout.across, share)
        of_noise = 2 * self._inputs.noise * np.einsum("lii,li->i", of_lags, self._of_noise)
        of_incoherence = 2 * self._inputs.incoherence * np.einsum("lii,li->i", of_lags, self._own_lags)
        return np.concatenate([self.grid.pull_back(whole[None, :-2])[0], whole[-2:], of_noise, of_incoherence])

    def push_forward(self, vector: Array) -> Array:
        """The change of the lags with a step in the inputs."""
        step = self._model.split(vector)
        change = self._spectra.push_forward(self.grid.completed(step.numbers))
        if step.length or step.reactive:
            change += np.tensordot(np.append(step.length, step.reactive), self._by_statistics, 1)
        lags = self._growth * summed(self._model.layout.across, self._rule(self._fading * change, self._own))
        changes = self._inputs.noise * step.noise, self._inputs.incoherence * step.incoherence
        lags[:, self._series, self._series] += 2 * self._errors(*changes)
        return lags

    def densities(self, hertz: Array) -> Array:
        """The one-sided spectral density of each series."""
        model, filters = self._model, self._model.filters
        powers = np.zeros((len(self._rule.angles), len(self._series)))
        powers[self._own] = np.einsum("nii->ni", self._fading * self._spectra.matrices).real
        lags = self._of_noise * self._inputs.noise**2 + model.floor
        lags[0] /= 2
        noise = 4 * filters.block * np.cos(2 * np.pi * filters.block * np.outer(hertz, range(len(lags)))) @ lags
        return self._rule.densities(summed(model.layout.across, powers), hertz) * self._growth.diagonal() + noise

    def _errors(self, of_noise: Array, of_incoherence: Array) -> Array:
        return self._of_noise * of_noise + self._own_lags * of_incoherence
