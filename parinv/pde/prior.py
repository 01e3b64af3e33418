"""Gaussian priors on the field, with covariance A⁻¹ M A⁻¹ for an elliptic operator A and the lumped mass matrix M."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import firedrake as fd
import numpy as np

from parinv.base.chain import Array
from parinv.base.parallel import summed
from parinv.base.randomness import Stream
from parinv.pde.algebra import BlockSolver, Method, multiply
from parinv.pde.domain import Domain
from parinv.pde.sensors import Sensors

# The paper's mollifier exp(−25 r²) and penalty 10, as multiples of δ/γ and of δ, so that they hold in any units.
_MOLLIFIER = 5.0
_PENALTY = 20.0
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Smoothing:
    """The operator −γ ∇·(Θ∇) + δ."""

    gamma: float
    delta: float
    theta: Array
    robin: bool = False
    """Whether a Robin condition keeps the variance from doubling at the boundary."""
    twice: bool = False
    """Whether it smooths the field a second time, with no such condition."""

    @classmethod
    def matern(cls, std: float, ranges: Sequence[float], theta: Array) -> Self:
        """For a field of standard deviation `std`, whose correlation falls to about 0.14 at each axis's range."""
        dimension = len(ranges)
        nu, typical = 2 - dimension / 2, math.prod(ranges) ** (1 / dimension)
        stretch = np.diag(ranges) / typical
        theta = stretch @ theta @ stretch / np.linalg.det(theta) ** (1 / dimension)
        kappa = math.sqrt(8 * nu) / typical
        gamma = math.sqrt(math.gamma(nu) / (4 * math.pi) ** (dimension / 2)) / (std * kappa**nu)
        return cls(gamma, gamma * kappa**2, theta, robin=True)

    @property
    def std_and_range(self) -> tuple[float, float]:
        """Those that `matern` would take to give it, far from any boundary."""
        dimension, kappa = len(self.theta), math.sqrt(self.delta / self.gamma)
        nu, volume = 2 - dimension / 2, math.sqrt(np.linalg.det(self.theta))
        std = math.sqrt(math.gamma(nu) / (4 * math.pi) ** (dimension / 2) / volume) / (self.gamma * kappa**nu)
        return std, math.sqrt(8 * nu) / kappa * volume ** (1 / dimension)

    def smoother(self) -> Self:
        """For a field of about the same deviation and range, which has two more derivatives."""
        nu = 2 - len(self.theta) / 2
        return replace(self.scaled(math.sqrt(6 / nu / (nu + 1)), math.sqrt(nu / (nu + 2))), twice=True)

    def scaled(self, size: float, stretch: float) -> Self:
        """For a field with so many times the deviation and the range."""
        factor = stretch ** (2 - len(self.theta) / 2) / size
        return replace(self, gamma=self.gamma * factor, delta=self.delta * factor / stretch**2)


class FieldPrior:
    """field = mean + S w, for white noise w on the vertices. Its cost, its draws and its metric all come from S."""

    def __init__(
        self,
        domain: Domain,
        mean: Array,
        smoothing: Smoothing,
        anchors: Sequence[tuple[Array, Array]] = (),
        method: Method = "direct",
    ) -> None:
        """`anchors` make the paper's informed prior: near each point, the field is drawn to the field given with it."""
        self.domain, self.keys = domain, domain.keys
        pulls = [_PENALTY * smoothing.delta * _mollifier(domain, smoothing, point) for point, _ in anchors]
        operators = [_operator(domain, smoothing, sum(pulls, smoothing.delta))]
        if smoothing.twice:
            operators.append(_operator(domain, Smoothing(smoothing.gamma / smoothing.delta, 1.0, smoothing.theta), 1.0))
        weights = [np.sqrt(domain.volumes), domain.volumes][: len(operators)]
        self._factors = [
            (w, each, BlockSolver(each, "prior_", method)) for w, each in zip(weights, operators, strict=True)
        ]
        """S multiplies by the weights and solves with the operator, for each in turn."""
        load = sum((pull * (target - mean) for pull, (_, target) in zip(pulls, anchors, strict=True)), 0 * mean)
        self.mean: Array = mean + self._factors[0][2].solve((domain.volumes * load)[None])[0]
        self._stretches: list[tuple[Array, Array]] = []
        """Further factors of S: each has orthonormal rows, and how many times longer it makes each."""

    def loosen(self, std: float, pattern: Array) -> None:
        """Add a multiple of the pattern to the field, with this standard deviation."""
        [direction] = self.whiten(pattern[None])
        length = math.sqrt(self.domain.comm.allreduce(float(direction @ direction)))
        self._stretches.append((direction[None] / length, np.array([math.hypot(1, std * length)])))

    def condition(self, sensors: Sensors, values: Array, error: float) -> None:
        """Condition, once, on the field's `values` at the sensors, measured with standard deviation `error`."""
        rows = self.whiten_gradients(sensors.unit_loads(range(len(sensors))))
        variances, rotation = np.linalg.eigh(summed(self.domain.comm, rows @ rows.T))
        kept = variances > _ROUNDING * variances[-1]
        variances, rotation = variances[kept], rotation[:, kept]
        rows, total = rotation.T @ rows, variances + error**2
        misfit = rotation.T @ (values - sensors.read(self.mean[None])[0])
        self.mean = self.parameters((misfit / total) @ rows)
        self._stretches.append((rows / np.sqrt(variances)[:, None], error / np.sqrt(total)))

    def parameters(self, whitened: Array) -> Array:
        return self.mean + self.colour(whitened[None])[0]

    def colour(self, block: Array) -> Array:
        """S applied to each row."""
        block = self._stretched(block, self._stretches[::-1], 1)
        for weights, _, solver in self._factors:
            block = solver.solve(weights * block)
        return block

    def whiten_gradients(self, block: Array) -> Array:
        """Sᵀ applied to each row."""
        for weights, _, solver in reversed(self._factors):
            block = weights * solver.solve(block)
        return self._stretched(block, self._stretches, 1)

    def whiten(self, block: Array) -> Array:
        """S⁻¹ applied to each row."""
        for weights, operator, _ in reversed(self._factors):
            block = multiply(operator, block) / weights
        return self._stretched(block, self._stretches, -1)

    def colour_gradients(self, block: Array) -> Array:
        """S⁻ᵀ applied to each row."""
        block = self._stretched(block, self._stretches[::-1], -1)
        for weights, operator, _ in self._factors:
            block = multiply(operator, block / weights)
        return block

    def white_noise(self, stream: Stream, number: int = 0) -> Array:
        return stream.normal_at(self.domain.keys, number)

    def draw(self, stream: Stream, number: int = 0) -> Array:
        return self.parameters(self.white_noise(stream, number))

    def _stretched(self, block: Array, stretches: Sequence[tuple[Array, Array]], power: int) -> Array:
        for rows, factors in stretches:
            block = block + (summed(self.domain.comm, block @ rows.T) * (factors**power - 1)) @ rows
        return block


class UniformPrior:
    """One number for the whole mesh. It has a variable at each vertex as any field has, but only their sum counts."""

    def __init__(self, domain: Domain, mean: Array, std: float) -> None:
        self.mean, self.keys, self._comm, self._count = mean, domain.keys, domain.comm, domain.space.dim()
        self._size = std * math.sqrt(self._count)

    def colour(self, block: Array) -> Array:
        return self._size * self._levelled(block)

    def whiten(self, block: Array) -> Array:
        return self._levelled(block) / self._size

    whiten_gradients, colour_gradients = colour, whiten

    def draw(self, stream: Stream, number: int = 0) -> Array:
        return self.mean + self.colour(stream.normal_at(self.keys, number)[None])[0]

    def _levelled(self, block: Array) -> Array:
        return summed(self._comm, block.sum(axis=1, keepdims=True)) / self._count + np.zeros(block.shape)


def _operator(domain: Domain, smoothing: Smoothing, delta: Array | float) -> fd.PETSc.Mat:
    inside, boundary = _matrices(domain, tuple(map(tuple, smoothing.theta)))
    matrix = inside.copy()
    matrix.scale(smoothing.gamma)
    # The coefficient that Daon and Stadler (2018) found to keep the variance most nearly uniform.
    matrix.axpy(smoothing.robin * math.sqrt(smoothing.gamma * smoothing.delta) / 1.42, boundary)
    diagonal = matrix.createVecLeft()
    diagonal.array_w[:] = domain.volumes * delta
    matrix.setDiagonal(diagonal, addv=True)
    return matrix


@lru_cache(maxsize=2)
def _matrices(domain: Domain, anisotropy: tuple[tuple[float, ...], ...]) -> list[fd.PETSc.Mat]:
    """They serve every size and range."""
    u, v = fd.TrialFunction(domain.space), fd.TestFunction(domain.space)
    theta, normal = fd.Constant(np.array(anisotropy)), fd.FacetNormal(domain.mesh)
    inside = fd.inner(theta * fd.grad(u), fd.grad(v)) * fd.dx
    boundary = fd.sqrt(fd.inner(theta * normal, normal)) * u * v * fd.ds(degree=2)
    return [fd.assemble(form, mat_type="aij").petscmat for form in (inside, boundary)]


def _mollifier(domain: Domain, smoothing: Smoothing, point: Array) -> Array:
    offsets = domain.points - point
    squared = np.einsum("ni,ij,nj->n", offsets, np.linalg.inv(smoothing.theta), offsets)
    return np.exp(-_MOLLIFIER * smoothing.delta / smoothing.gamma * squared)
