"""The cross-spectra of a network's meters under independent noises, from one sparse solve at each frequency.

With each element's states eliminated, the network is one matrix K = [[M, B], [C, 0]], and the meters answer the noises
by G = −C M⁻¹ B. A change of K changes S = G w Gᴴ by W dK Z and its adjoint, where W = [−C M⁻¹, I] and Z = [−M⁻¹ B; I]
w Gᴴ. So W and Z give every derivative, forwards and in reverse, with no further solve.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import splu

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.dynamics.network import GroupAt, NetworkAt

_PIVOTING = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0.01, "options": {"SymmetricMode": True}}


class _Reduced(NamedTuple):
    """A change of an element's matrix changes its transfer by `left`ᵀ × that × `right`. Each is (copy, entry,
    frequency, port)."""

    left: Any
    right: Any


class Spectra:
    """At the complex frequencies `s`. Each meter is multiplied by its `gains` there, and each noise has a `variance`."""

    def __init__(self, at: NetworkAt, s: Any, gains: Any, variances: Array) -> None:
        network, self._at = at.network, at
        ports, meters = network.ports, network.meters
        self._left = np.zeros((len(s), ports + meters + 1, meters), complex)
        self._right = np.empty((len(s), ports + network.noises, meters), complex)
        self._left[:, ports + np.arange(meters), range(meters)] = gains
        try:
            transfers, self._reduced = zip(*(_reduced(each, s) for each in at.groups), strict=True)
            entries = np.hstack([each.reshape(len(s), each[:1].size) for each in transfers])
            driven = next(network.driven.each(entries[:1]), None)
            matrices = zip(network.balances.each(entries), network.read.each(entries), strict=True)
            self.transfers = np.empty((len(s), network.noises, meters), complex)
            """G, transposed."""
            for number, (balances, read) in enumerate(matrices):
                factors, left, right = splu(balances, **_PIVOTING), self._left[number], self._right[number]
                left[:ports] = factors.solve(read.toarray() * -gains[number], "T")
                self.transfers[number] = driven.T @ left[:ports]  # type: ignore[union-attr]
                right[ports:] = variances[:, None] * self.transfers[number].conj()
                right[:ports] = factors.solve(driven @ -right[ports:])
        except (RuntimeError, np.linalg.LinAlgError):
            raise SolveError("the linearised equations are singular there") from None
        self.matrices = self.transfers.mT @ self._right[:, ports:]

    def pull_back(self, cotangents: Any) -> Array:
        """The gradient of Re Σ cotangents × matrices, in the network's numbers."""
        weighted, gradient = self._left @ (cotangents + cotangents.mT.conj()), np.zeros(self._at.network.size)
        for each, reduced in zip(self._at.groups, self._reduced, strict=True):
            group, element = each.group, each.group.element
            of_transfers = weighted[:, group.rows] @ self._right[:, group.columns].mT
            if reduced:
                halves = np.einsum("cano,ncoi->cani", reduced.left, of_transfers)
                of_matrices = _merged(halves) @ _merged(reduced.right).mT
            else:
                of_matrices = of_transfers.sum(axis=0)
            each.pull_back(of_matrices.real[:, element.rows, element.columns], gradient)
        return gradient

    def push_forward(self, step: Array) -> Any:
        """The change of the matrices with a step in the numbers. It costs by the copies that the step touches."""
        half = np.zeros_like(self.matrices)
        for each, reduced in zip(self._at.groups, self._reduced, strict=True):
            group, steps = each.group, step[each.varying]
            if not len(touched := np.flatnonzero(steps.any(axis=1))):
                continue
            change = group.element.matrices(np.einsum("ck,cke->ce", steps[touched], each.entries.slopes[touched]))
            if reduced:
                right = reduced.right[touched]
                halves = (change @ _merged(right).view(float)).view(complex).reshape(*change.shape[:2], *right.shape[2:])
                change = np.einsum("cano,cani->ncoi", reduced.left[touched], halves)
            moved = change @ self._right[:, group.columns[touched]]
            left = self._left[:, group.rows[touched].ravel()]
            half += left.mT @ moved.reshape(left.shape)
        return half + half.mT.conj()


def _reduced(at: GroupAt, s: Any) -> tuple[Any, _Reduced | None]:
    """D + C (s − A)⁻¹ B, as (frequency, copy, output, input)."""
    element = at.group.element
    matrices, states = element.matrices(at.entries.values), len(element.states)
    direct = np.broadcast_to(matrices[:, states:, states:], (len(s), *matrices[:, states:, states:].shape))
    if not states:
        return direct, None
    shifted = s[:, None, None, None] * np.eye(states) - matrices[:, :states, :states]
    right = np.linalg.solve(shifted, matrices[None, :, :states, states:])
    left = np.linalg.solve(shifted.mT, matrices[None, :, states:, :states].mT)

    def whole(part: Any) -> Any:
        ports = np.broadcast_to(np.eye(part.shape[3]), (*part.shape[:2], part.shape[3], part.shape[3]))
        return np.ascontiguousarray(np.concatenate([part, ports], axis=2).transpose(1, 2, 0, 3))

    return direct + matrices[:, states:, :states] @ right, _Reduced(whole(left), whole(right))


def _merged(array: Any) -> Any:
    return array.reshape(*array.shape[:2], array.shape[2] * array.shape[3])
