"""Gaussian random fields as sums of fixed functions with independent standard normal coefficients.

The functions depend on the bounding box alone, so a scenario is the same field on every mesh, layout and choice of
units. Positions here are fractions of the box, and so are correlation lengths.
"""

import itertools
import math
from dataclasses import dataclass
from functools import reduce
from typing import Literal, Protocol

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc
from scipy import special
from slepc4py import SLEPc

from parinv.base.chain import Array

Kernel = Literal["squared-exponential", "exponential", "matern"]

NEGLECTED_VARIANCE = 1e-6
MAX_MODES = 2048
WAVES = 1024
NUGGET_PATCH = 1 / 64
_SHORTEST_LENGTH = 1 / 100


class Expansion(Protocol):
    @property
    def modes(self) -> int: ...

    def __call__(self, positions: Array) -> Array:
        """(modes, points)"""


def expand(kernel: Kernel, lengths: Array, smoothness: float = 1.5) -> Expansion:
    """A field of unit variance. With r² = Σ (hᵢ/lengthᵢ)², the kernels are exp(−r²), exp(−r), and Matérn in √(2ν) r."""
    # Rounded, so that other units give the same bits and therefore the same order of modes that tie.
    lengths = np.array([float(f"{length:.9g}") for length in lengths])
    if kernel != "squared-exponential":
        return FourierWaves(lengths, 0.5 if kernel == "exponential" else smoothness)
    if lengths.min() >= _SHORTEST_LENGTH and (smooth := KarhunenLoeve(lengths)).variance > 0.99:
        return smooth
    return FourierWaves(lengths, math.inf)


def aliased_variance(kernel: Kernel, lengths: Array, smoothness: float = 1.5) -> Array:
    """The power of the short waves that a lattice takes for long ones, as a share of the power of those.

    Each row of `lengths` is in the spacings of one lattice.
    """
    dimension, total = lengths.shape[1], np.zeros(len(lengths))
    for orders in filter(any, itertools.product(range(3), repeat=dimension)):
        squared = np.square(2 * np.pi * lengths) @ np.square(orders)
        total += 2 ** np.count_nonzero(orders) * _power(kernel, squared, smoothness, dimension)
    return total


def _power(kernel: Kernel, squared: Array, smoothness: float, dimension: int) -> Array:
    """The kernel's spectrum over its peak, at these squares of wave number × length."""
    if kernel == "squared-exponential":
        return np.exp(-squared / 4)
    nu = 0.5 if kernel == "exponential" else smoothness
    return (1 + squared / (2 * nu)) ** -(nu + dimension / 2)


class KarhunenLoeve:
    """The leading eigenfunctions of the squared-exponential kernel.

    The kernel is a product over the axes, so they are products of one-dimensional eigenfunctions. Those have simple
    eigenvalues, which makes every mode canonical once its sign is fixed.
    """

    def __init__(self, lengths: Array) -> None:
        self._axes = [_AxisModes.solve(length) for length in lengths]
        variances = reduce(np.multiply.outer, [axis.variances for axis in self._axes])
        order = np.argsort(-np.log(variances.ravel()).round(4), kind="stable")
        captured = np.cumsum(variances.ravel()[order])
        self.modes = min(int(np.searchsorted(captured, 1 - NEGLECTED_VARIANCE)) + 1, MAX_MODES, len(order))
        self.variance = float(captured[self.modes - 1])
        self._factors = np.unravel_index(order[: self.modes], variances.shape)

    def __call__(self, positions: Array) -> Array:
        axes = zip(self._axes, positions.T, self._factors, strict=True)
        return reduce(np.multiply, (axis(column)[factors] for axis, column, factors in axes))


@dataclass(frozen=True)
class _AxisModes:
    """Nyström's method on the unit interval."""

    length: float
    nodes: Array
    variances: Array
    coefficients: Array

    @classmethod
    def solve(cls, length: float) -> "_AxisModes":
        nodes, weights = special.roots_sh_legendre(16 + math.ceil(5 / length))
        roots = np.sqrt(weights)
        kernel = roots[:, None] * np.exp(-(((nodes[:, None] - nodes) / length) ** 2)) * roots
        matrix = PETSc.Mat().createDense(kernel.shape, array=kernel, comm=MPI.COMM_SELF)
        solver = SLEPc.EPS().create(MPI.COMM_SELF)
        solver.setOperators(matrix)
        solver.setProblemType(SLEPc.EPS.ProblemType.HEP)
        solver.setType(SLEPc.EPS.Type.LAPACK)
        solver.solve()
        vector, variances, coefficients = matrix.createVecRight(), [], []
        for index in range(solver.getConverged()):
            variance = solver.getEigenpair(index, vector).real
            if variance < NEGLECTED_VARIANCE / 100:
                break
            variances.append(variance)
            coefficients.append(np.sign(vector.array_r[0]) * vector.array_r * roots / math.sqrt(variance))
        solver.destroy()
        return cls(length, nodes, np.array(variances), np.array(coefficients))

    def __call__(self, positions: Array) -> Array:
        return self.coefficients @ np.exp(-(((self.nodes[:, None] - positions) / self.length) ** 2))


class FourierWaves:
    """Sines and cosines whose wave vectors are a quadrature rule for the kernel's spectrum.

    The rule is densest at long waves, which are what the solution of an elliptic equation feels.
    """

    modes = 2 * WAVES

    def __init__(self, lengths: Array, smoothness: float) -> None:
        dimension = len(lengths)
        edges = np.linspace(0, 1, WAVES + 1)
        shares = ((edges[:-1] + edges[1:]) / 2) ** dimension
        if math.isinf(smoothness):
            radii = 2 * np.sqrt(special.gammaincinv(dimension / 2, shares))
        else:
            radii = np.sqrt(dimension * special.fdtri(dimension, 2 * smoothness, shares))
        self._wave_vectors = radii[:, None] * _directions(dimension) / lengths
        self._amplitudes = np.sqrt(np.diff(edges**dimension))[:, None]
        self._radii, self._smoothness = radii, smoothness

    def reweighted(self, kernel: Kernel, stretch: float, smoothness: float) -> Array:
        """A factor on each mode, which makes this Matérn field one of another kernel and `stretch` times its length."""
        dimension = self._wave_vectors.shape[1]
        ratios = _power(kernel, (stretch * self._radii) ** 2, smoothness, dimension)
        ratios /= _power("matern", self._radii**2, self._smoothness, dimension)
        return np.tile(np.sqrt(ratios / (ratios @ self._amplitudes[:, 0] ** 2)), 2)

    def __call__(self, positions: Array) -> Array:
        phases = self._wave_vectors @ positions.T
        return np.vstack([self._amplitudes * np.cos(phases), self._amplitudes * np.sin(phases)])


class Nugget:
    """Independent patches of unit variance, 1/64 of the box on each side, reduced to their long waves.

    Patches that small act as white noise whose intensity is their volume, and its short waves move no solution.
    """

    def __init__(self, dimension: int) -> None:
        per_axis = 12 if dimension == 2 else 6
        self._orders = np.indices([per_axis] * dimension).reshape(dimension, -1)
        self.modes = per_axis**dimension

    def __call__(self, positions: Array) -> Array:
        cosines = (
            np.sqrt(NUGGET_PATCH * np.where(orders, 2, 1))[:, None] * np.cos(np.pi * np.outer(orders, column))
            for orders, column in zip(self._orders, positions.T, strict=True)
        )
        return reduce(np.multiply, cosines)


def _directions(dimension: int) -> Array:
    """Unit vectors on a half sphere, by an additive recurrence: any run of them is spread evenly."""
    index = np.arange(WAVES) + 0.5
    if dimension == 2:
        angle = np.pi * (index * (math.sqrt(5) - 1) / 2 % 1)
        return np.column_stack([np.cos(angle), np.sin(angle)])
    plastic = 1.324717957244746
    height, angle = index / plastic % 1, 2 * np.pi * (index / plastic**2 % 1)
    ring = np.sqrt(1 - height**2)
    return np.column_stack([ring * np.cos(angle), ring * np.sin(angle), height])
