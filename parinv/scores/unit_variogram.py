"""The variogram score of order 2 with unit weights, from inner products of rows instead of pairs of outputs.

Let each row have zero mean, S be the ensemble's second moments less the observations', and d its diagonal. The gaps
are then dᵢ + dⱼ − 2Sᵢⱼ, and their squares add up to 2M‖d‖² + 2(Σd)² + 4‖S‖². S has low rank, and is never formed.
"""

from collections.abc import Sequence

import numpy as np
from mpi4py import MPI
from scipy.linalg import blas

from parinv.base.chain import Array
from parinv.scores.base import Evaluation


def squared_gaps(observed: Array, blocks: Sequence[Array], comm: MPI.Comm) -> Evaluation:
    """Against the mean variogram of batches that have no blanks. Every rank holds all Ns < M members meanwhile."""
    shares = comm.allgather(blocks) if comm.size > 1 else [blocks]
    ends, outputs = np.cumsum([0, *(sum(map(len, share)) for share in shares)]), observed.shape[1]
    count, own = ends[-1], slice(*ends[comm.rank : comm.rank + 2])

    # Rows are taken from the ensemble's mean, or a pattern common to all would cancel in its fourth power.
    rows = np.concatenate([*(block for share in shares for block in share), observed, np.zeros((2, outputs))])
    rows -= rows.mean(axis=1, keepdims=True)
    centre = rows[:count].mean(axis=0)
    rows[:-2] -= centre
    rows[-2:] = centre, rows[count:-2].mean(axis=0)
    # S = rowsᵀ partners
    partners = rows / count
    partners[count:-2] = rows[count:-2] / -len(observed)
    partners[-2:] = -rows[-1], -centre

    diagonal, images = np.einsum("ki,ki->i", rows, partners), _images(rows, partners, own, count)
    gradient, other_images = np.split(images, [own.stop - own.start])
    norm = comm.allreduce(np.vdot(gradient, partners[own])) + np.vdot(other_images, partners[count:])
    value = 2 * outputs * diagonal @ diagonal + 2 * diagonal.sum() ** 2 + 4 * norm

    # For a member x it is 16 (S x + scale x) / Ns, less its mean.
    scale = (outputs * diagonal + diagonal.sum()) / 2
    rows[own] *= scale
    gradient += rows[own]
    gradient += other_images[-2] + scale * centre
    gradient -= gradient.mean(axis=1, keepdims=True)
    gradient *= 16 / count
    return float(value), iter(np.split(gradient, np.cumsum([len(block) for block in blocks]))[:-1])


def _images(rows: Array, partners: Array, own: slice, count: int) -> Array:
    """S applied to this rank's members, and then to the rows past the `count` members of all ranks."""
    if own != slice(0, count):
        return np.concatenate([rows[own], rows[count:]]) @ rows.T @ partners
    # With all the rows, one triangle of their inner products is enough.
    return blas.dsymm(1.0, blas.dsyrk(1.0, rows.T, trans=True, lower=True), partners.T, side=True, lower=True).T
