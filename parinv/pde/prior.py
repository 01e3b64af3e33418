"""Gaussian priors on the field, with covariance A⁻¹ M A⁻¹ for an elliptic operator A and the lumped mass matrix M."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import firedrake as fd
import numpy as np

from parinv.base.chain import Array
from parinv.base.parallel import summed
from parinv.base.randomness import Stream
from parinv.pde.algebra import BlockSolver, Method
from parinv.pde.domain import Domain
from parinv.pde.sensors import Sensors

# The paper's mollifier exp(−25 r²) and penalty 10, as multiples of δ/γ and of δ, so that they hold in any units.
_MOLLIFIER = 5.0
_PENALTY = 20.0


@dataclass(frozen=True)
class Smoothing:
    """The operator −γ ∇·(Θ∇) + δ."""

    gamma: float
    delta: float
    theta: Array
    robin: bool = False
    """Whether a Robin condition keeps the variance from doubling at the boundary."""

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


class FieldPrior:
    """field = mean + S w, for white noise w on the vertices. Its cost, its draws and its metric all come from S."""

    def __init__(
        self,
        domain: Domain,
        mean: Array,
        smoothing: Smoothing,
        anchors: Sequence[tuple[Array, Array]] = (),
        method: Method = "direct",
        scaled_by: str | None = None,
    ) -> None:
        """`anchors` make the paper's informed prior: near each point, the field is drawn to the field given with it."""
        self.domain, self._root_volumes = domain, np.sqrt(domain.volumes)
        self.keys, self.scaled_by = domain.keys, scaled_by
        pulls = [_PENALTY * smoothing.delta * _mollifier(domain, smoothing, point) for point, _ in anchors]
        matrix = _stiffness(domain, smoothing)
        diagonal = matrix.createVecLeft()
        diagonal.array_w[:] = domain.volumes * sum(pulls, smoothing.delta)
        matrix.setDiagonal(diagonal, addv=True)
        self._solver = BlockSolver(matrix, "prior_", method)
        load = sum((pull * (target - mean) for pull, (_, target) in zip(pulls, anchors, strict=True)), 0 * mean)
        self.mean: Array = mean + self._solver.solve((domain.volumes * load)[None])[0]
        self._known = np.empty((0, len(mean)))
        """Rows V such that S has the factor I − VᵀV, which removes the variance that measurements leave no room for."""

    def condition(self, sensors: Sensors, values: Array, error: float) -> None:
        """Condition, once, on the field's `values` at the sensors, measured with standard deviation `error`."""
        rows = self.whiten_gradients(sensors.unit_loads(range(len(sensors))))
        variances, rotation = np.linalg.eigh(summed(self.domain.comm, rows @ rows.T))
        rows, total = rotation.T @ rows, variances.clip(0) + error**2
        misfit = rotation.T @ (values - sensors.read(self.mean[None])[0])
        self.mean = self.parameters((misfit / total) @ rows)
        self._known = rows / np.sqrt(total + error * np.sqrt(total))[:, None]

    def parameters(self, whitened: Array) -> Array:
        return self.mean + self.colour(whitened[None])[0]

    def colour(self, block: Array) -> Array:
        """S applied to each row."""
        return self._solver.solve(self._root_volumes * self._shrink(block))

    def whiten_gradients(self, block: Array) -> Array:
        """Sᵀ applied to each row."""
        return self._shrink(self._root_volumes * self._solver.solve(block))

    def white_noise(self, stream: Stream, number: int = 0) -> Array:
        return stream.normal_at(self.domain.keys, number)

    def draw(self, stream: Stream, number: int = 0) -> Array:
        return self.parameters(self.white_noise(stream, number))

    def _shrink(self, block: Array) -> Array:
        if not len(self._known):
            return block
        return block - summed(self.domain.comm, block @ self._known.T) @ self._known


def _stiffness(domain: Domain, smoothing: Smoothing) -> fd.PETSc.Mat:
    u, v = fd.TrialFunction(domain.space), fd.TestFunction(domain.space)
    theta, normal = fd.Constant(smoothing.theta), fd.FacetNormal(domain.mesh)
    # The coefficient that Daon and Stadler (2018) found to keep the variance most nearly uniform.
    leak = fd.Constant(smoothing.robin * math.sqrt(smoothing.gamma * smoothing.delta) / 1.42)
    form = fd.Constant(smoothing.gamma) * fd.inner(theta * fd.grad(u), fd.grad(v)) * fd.dx
    form += leak * fd.sqrt(fd.inner(theta * normal, normal)) * u * v * fd.ds(degree=2)
    return fd.assemble(form, mat_type="aij").petscmat


def _mollifier(domain: Domain, smoothing: Smoothing, point: Array) -> Array:
    offsets = domain.points - point
    squared = np.einsum("ni,ij,nj->n", offsets, np.linalg.inv(smoothing.theta), offsets)
    return np.exp(-_MOLLIFIER * smoothing.delta / smoothing.gamma * squared)
