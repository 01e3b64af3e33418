"""A network's modes: their eigenvalues, who takes part in them, and how they move with the network's numbers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, eigs, splu

from parinv.base.chain import Array
from parinv.dynamics.network import NetworkAt

_MOST_DENSE, _NEAREST = 700, 12
_BESIDE = 1e-7
"""Inverse iteration at a relative distance this small from an eigenvalue finds its vectors in two steps."""


class Mode(NamedTuple):
    eigenvalue: complex
    participation: dict[str, float]
    """By the labels of the elements' copies. It adds up to 1."""
    gradients: Array
    """Of the eigenvalue's real and imaginary parts, in the numbers."""


class Oscillations:
    """Of the groups that have labels."""

    def __init__(self, at: NetworkAt) -> None:
        self._size, self._ports, self._parts, self._labels = at.network.size, at.network.ports, [], list[str]()
        for each in (each for each in at.groups if each.group.labels):
            group, states = each.group, len(each.group.element.states)
            own = self._ports + len(self._labels) + np.arange(len(group.rows) * states).reshape(len(group.rows), -1)
            self._labels += np.repeat(group.labels, states).tolist()
            rows, columns = (np.hstack([own, np.where(e < self._ports, e, -1)]) for e in (group.rows, group.columns))
            rows, columns = rows[:, group.element.rows], columns[:, group.element.columns]
            self._parts.append((each, rows, columns, (rows >= 0) & (columns >= 0)))
        entries = [(each.entries.values[kept], rows[kept], columns[kept]) for each, rows, columns, kept in self._parts]
        values, *places = map(np.concatenate, zip(*entries, strict=True))
        self._matrix = sparse.csc_array((values, tuple(places)), (self._ports + len(self._labels),) * 2)
        self._mass = sparse.diags_array(1.0 * (np.arange(self._matrix.shape[0]) >= self._ports), format="csc")

    def eigenvalues(self, near: Sequence[complex]) -> Any:
        """All that have no negative imaginary part; in a large network, only those nearest to these."""
        ports, matrix = self._ports, self._matrix
        if len(self._labels) <= _MOST_DENSE:
            following = splu(matrix[:ports, :ports]).solve(matrix[:ports, ports:].toarray())
            values = linalg.eigvals(matrix[ports:, ports:] - matrix[ports:, :ports] @ following)
            return values[values.imag >= 0]
        found = np.concatenate([self._nearest(shift) for shift in near])
        found = found.real + 1j * np.abs(found.imag)
        return found[~np.triu(np.isclose(found[:, None], found, rtol=1e-4, atol=1e-6), 1).any(axis=0)]

    def mode(self, eigenvalue: complex) -> Mode:
        factors = splu(self._matrix - (eigenvalue + _BESIDE * (1 + 1j) * (1 + abs(eigenvalue))) * self._mass)
        right = left = np.cos(np.arange(self._mass.shape[0])).astype(complex)
        for _ in range(3):
            right, left = factors.solve(self._mass @ right), factors.solve(self._mass @ left, "T")
        left /= left @ (self._mass @ right)
        gradients = np.zeros((2, self._size))
        for each, rows, columns, kept in self._parts:
            of_entries = left[rows] * right[columns] * kept
            each.pull_back(of_entries.real, gradients[0])
            each.pull_back(of_entries.imag, gradients[1])
        labels, owners = np.unique(self._labels, return_inverse=True)
        shares = np.bincount(owners, np.abs(left * right)[self._ports :])
        return Mode(eigenvalue, dict(zip(labels.tolist(), shares / shares.sum(), strict=True)), gradients)

    def _nearest(self, shift: complex) -> Any:
        factors, size = splu((self._matrix - shift * self._mass).astype(complex)), self._mass.shape[0]
        inverse = LinearOperator((size, size), lambda vector: factors.solve(self._mass @ vector), dtype=complex)
        start = np.cos(np.arange(size)).astype(complex)
        return shift + 1 / eigs(inverse, _NEAREST, v0=start, ncv=5 * _NEAREST, tol=1e-6, return_eigenvectors=False)
