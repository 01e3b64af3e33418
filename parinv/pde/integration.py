"""Integrals of a source over simplices, which are bisected until no peak can hide between the quadrature's points."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import FIAT
import numpy as np
from mpi4py import MPI

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import blocks_of, together
from parinv.pde.geometry import Indices, Source, show

_TOLERANCES = 1e-7, 1e-5
"""The error allowed in a piece, as a share of the integral of the source's magnitude: while few, and when many."""
_MOST_BISECTIONS, _MOST_HALVINGS = 1_000_000, 30
_ACCURACY = 0.005
"""The share of that integral by which two rules may differ in the end."""
_LOOSENESS = 4
"""How far the bounds of a smooth function on a box may exceed the range of its samples on the simplex within."""


class Pieces(NamedTuple):
    """Simplices within cells: the cells themselves, their sides, or parts of either."""

    cells: Indices
    corners: Array
    """(pieces, corners, barycentric coordinates in the cell)"""
    measures: Array


def moments(source: Source, vertices: Array, pieces: Pieces, basis: Callable[[Array], Array], comm: MPI.Comm) -> Array:
    """For each cell, the integral over its pieces of the source times each function of the basis.

    `vertices` is (cells, corners, dimension). `basis` adds a last axis of functions to barycentric coordinates.
    """
    with together(comm):
        errors, magnitudes = _survey(source, vertices, pieces)
    bisections = 0
    for _ in range(_MOST_HALVINGS * (pieces.corners.shape[1] - 1)):
        scale = comm.allreduce(magnitudes.sum())
        rough = errors > scale * np.interp(bisections, [0, _MOST_BISECTIONS / 5], _TOLERANCES)
        count = comm.allreduce(int(rough.sum()))
        if not count:
            # By rules that had no say in the bisection, which favours the pieces whose samples happen to run high.
            totals = _integrals(source, vertices, pieces, basis, 8, comm)
            if comm.allreduce(errors.sum()) <= _ACCURACY * scale:
                return totals
            gaps = totals - _integrals(source, vertices, pieces, basis, 6, comm)
            if np.abs(comm.allreduce(gaps.sum(axis=0))).sum() <= _ACCURACY * scale:
                return totals
        bisections += count
        if not count or bisections > _MOST_BISECTIONS:
            break
        halves = _bisected(Pieces(*(part[rough] for part in pieces)))
        with together(comm):
            surveyed = _survey(source, vertices, halves)
        errors, magnitudes = np.hstack([(errors[~rough], magnitudes[~rough]), surveyed])
        pieces = Pieces._make(np.concatenate([old[~rough], new]) for old, new in zip(pieces, halves, strict=True))
    places = pieces.corners[:, :1] @ vertices[pieces.cells]
    _, place = max(comm.allgather((errors.max(), places[errors.argmax(), 0].tolist()) if len(errors) else (0, [])))
    raise InputError(f"{source.where}: it is too narrow, rough or large near {show(place)} to be integrated; widen it")


def _survey(source: Source, vertices: Array, pieces: Pieces) -> tuple[Array, Array]:
    """For each piece, how far off its integral may be, and the integral of the source's magnitude."""
    (fine, weights), (coarse, coarse_weights) = (_rule(pieces.corners.shape[1] - 1, degree) for degree in (7, 4))
    errors, magnitudes = np.empty((2, len(pieces.cells)))
    for rows in _blocks(pieces):
        corners = pieces.corners[rows] @ vertices[pieces.cells[rows]]
        values = _sample(source, fine @ corners)
        # By their moments: where a step cuts off a corner, two symmetric rules can agree exactly on a wrong total.
        gaps = (values * weights) @ fine - (_sample(source, coarse @ corners) * coarse_weights) @ coarse
        disagreement = np.abs(gaps).sum(axis=1)
        unseen = source.spread(corners.min(axis=1), corners.max(axis=1)) - _LOOSENESS * np.ptp(values, axis=1)
        # Beside a pole there is no bound, so such a piece shrinks until all that it holds is negligible.
        errors[rows] = np.maximum(disagreement, np.where(np.isfinite(unseen), unseen, np.abs(values).max(axis=1)))
        magnitudes[rows] = np.abs(values) @ weights
    return errors * pieces.measures, magnitudes * pieces.measures


def _integrals(
    source: Source, vertices: Array, pieces: Pieces, basis: Callable[[Array], Array], degree: int, comm: MPI.Comm
) -> Array:
    points, weights = _rule(pieces.corners.shape[1] - 1, degree)
    totals = np.zeros((len(vertices), basis(np.eye(vertices.shape[1])).shape[-1]))
    with together(comm):
        for rows in _blocks(pieces):
            corners, cells = pieces.corners[rows], pieces.cells[rows]
            shares = _sample(source, points @ (corners @ vertices[cells])) * weights * pieces.measures[rows, None]
            np.add.at(totals, cells, np.einsum("pq,pqf->pf", shares, basis(points @ corners)))
    return totals


def _bisected(pieces: Pieces) -> Pieces:
    """Across the edge that is longest as a share of its cell, so that a thin cell is cut in its thickness too."""
    starts, ends = np.triu_indices(pieces.corners.shape[1], 1)
    longest = np.square(pieces.corners[:, starts] - pieces.corners[:, ends]).sum(axis=2).argmax(axis=1)
    rows, start, end = np.arange(len(longest)), starts[longest], ends[longest]
    first, second = pieces.corners.copy(), pieces.corners.copy()
    first[rows, start] = second[rows, end] = (first[rows, start] + first[rows, end]) / 2
    return Pieces(np.tile(pieces.cells, 2), np.concatenate([first, second]), np.tile(pieces.measures / 2, 2))


def _blocks(pieces: Pieces) -> list[range]:
    return blocks_of(range(len(pieces.cells)), 4096)


def _sample(source: Source, points: Array) -> Array:
    return source(points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])


@cache
def _rule(dimension: int, degree: int) -> tuple[Array, Array]:
    """Barycentric points, and weights that add up to 1."""
    rule = FIAT.create_quadrature(FIAT.ufc_simplex(dimension), degree)
    points, weights = np.array(rule.get_points()), rule.get_weights()
    return np.column_stack([1 - points.sum(axis=1), points]), weights / weights.sum()
