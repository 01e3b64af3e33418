"""The variogram score of order 2 with unit weights, from inner products of rows instead of pairs of outputs.

Let each row have zero mean, S be the ensemble's second moments less the observations', and d its diagonal. The gaps
are then dᵢ + dⱼ − 2Sᵢⱼ, and their squares add up to 2M‖d‖² + 2(Σd)² + 4‖S‖². S has low rank, and is never formed.
"""

from collections.abc import Sequence

import numpy as np
from mpi4py import MPI
from scipy.linalg import blas

from parinv.base.chain import Array
from parinv.base.parallel import summed
from parinv.scores.base import Evaluation
from parinv.scores.pairs import sum_over_pairs


def squared_gaps(observed: Array, blocks: Sequence[Array], count: int, comm: MPI.Comm) -> Evaluation:
    """Of an ensemble of `count` members, against the mean variogram of batches that have no blanks."""
    outputs = observed.shape[1]
    members, observed = (
        each - each.mean(axis=1, keepdims=True) for each in (np.vstack([observed[:0], *blocks]), observed)
    )
    # Rows are taken from the ensemble's mean, or a pattern common to all would cancel in its fourth power.
    centre = summed(comm, members.sum(axis=0)) / count
    members, observed = members - centre, observed - centre
    # S = membersᵀ members / count + rowsᵀ partners
    rows = np.vstack([observed, centre, observed.mean(axis=0)])
    partners = np.vstack([observed / -len(observed), -rows[-1], -centre])

    overlaps = members @ rows.T
    diagonal = summed(comm, np.einsum("ki,ki->i", members, members)) / count + np.einsum("ki,ki->i", rows, partners)
    of_members = summed(comm, overlaps.T @ members) / count
    images = of_members + rows @ rows.T @ partners
    quartic, gradient = sum_over_pairs(members, comm, _within, _between)
    norm = 4 * comm.allreduce(quartic) / count**2 + np.vdot(of_members + images, partners)
    value = 2 * outputs * diagonal @ diagonal + 2 * diagonal.sum() ** 2 + 4 * norm

    # For a member x it is 16 (S x + scale x) / Ns, less its mean.
    scale = (outputs * diagonal + diagonal.sum()) / 2
    gradient /= count
    gradient += overlaps @ partners
    members *= scale
    gradient += members
    gradient += images[-2] + scale * centre
    gradient -= gradient.mean(axis=1, keepdims=True)
    gradient *= 16 / count
    return float(value), iter(np.split(gradient, np.cumsum([len(block) for block in blocks], dtype=int))[:-1])


def _within(members: Array) -> tuple[float, Array]:
    """A quarter of the squares of the inner products, over ordered pairs. One triangle of those is enough."""
    if not len(members):
        return 0.0, members.copy()
    images = blas.dsymm(1.0, blas.dsyrk(1.0, members.T, trans=True, lower=True), members.T, side=True, lower=True).T
    return float(np.vdot(images, members)) / 4, images


def _between(members: Array, guests: Array) -> tuple[float, Array, Array]:
    products = members @ guests.T
    return float(np.vdot(products, products)) / 2, products @ guests, products.T @ members
