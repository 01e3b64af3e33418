"""The cross-spectra of a network's meters under independent noises, from one sparse factorisation at each frequency.

With each element's states eliminated, the network is one matrix K = [[M, B], [C, 0]], and the meters answer the noises
by G = −C M⁻¹ B. A change of K changes S = G w Gᴴ by W dK Z and its adjoint, where W = [−C M⁻¹, I] and Z = [−M⁻¹ B; I]
w Gᴴ. So W and Z give every derivative, forwards and in reverse.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import SolveError
from parinv.base.parallel import blocks_of
from parinv.dynamics.network import GroupAt, NetworkAt, PortNetwork
from parinv.dynamics.rows import SparseLu, Sparsity

_PORTS_AT_ONCE = 2000
"""The frequencies of a small network are factored together."""


class _Reduced(NamedTuple):
    """A change of an element's matrix changes its transfer by `left`ᵀ × that × `right`. Each is (copy, entry,
    frequency, port)."""

    left: Any
    right: Any


class _Factored:
    """K at a few frequencies. W and Z are large, so they are worked out when they are needed."""

    def __init__(self, network: PortNetwork, values: Any, gains: Any) -> None:
        self._network, self._gains = network, gains
        self._driven, self._read = values[:, network.is_driven], values[:, network.is_read]
        self._factors = SparseLu(network.part(network.is_balance), values[:, network.is_balance], network.ports)

    def left(self) -> tuple[Any, Any]:
        """W and G, transposed."""
        network, gains = self._network, self._gains[..., None] * np.eye(self._network.meters)
        (meters, ports), (balances, noises) = network.part(network.is_read), network.part(network.is_driven)
        read = Sparsity(ports, meters - network.ports).times(-self._read, gains, network.ports)
        solved = self._factors.solve(read, is_transposed=True)
        transfers = Sparsity(noises - network.ports, balances).times(self._driven, solved, network.noises)
        return np.concatenate([solved, gains], axis=1), transfers

    def right(self, noises: Any) -> Any:
        """[−M⁻¹ B; I] times these."""
        network, (balances, columns) = self._network, self._network.part(self._network.is_driven)
        driven = Sparsity(balances, columns - network.ports).times(-self._driven, noises, network.ports)
        return np.concatenate([self._factors.solve(driven), noises], axis=1)


class CrossSpectra:
    """At the complex frequencies `s`, with each meter multiplied by its `gains` there.

    The noises are in as many equal sets as there are `variances`, and the `parts` are each set's for a variance of 1.
    """

    def __init__(self, at: NetworkAt, s: Any, gains: Any, variances: Array) -> None:
        network = self._network = at.network
        self._groups, self._variances = at.groups, np.repeat(variances, network.noises // len(variances))[:, None]
        self._few = [slice(e.start, e.stop) for e in blocks_of(range(len(s)), 1 + _PORTS_AT_ONCE // network.ports)]
        try:
            transfers, self._reduced = zip(*(_reduced(each, s) for each in at.groups), strict=True)
            values = network.summed([(e.places, own) for e, own in zip(at.groups, transfers, strict=True)], len(s))
            self._factored = [_Factored(network, values[own], gains[own]) for own in self._few]
        except (RuntimeError, np.linalg.LinAlgError):
            raise SolveError("the linearised equations are singular there") from None
        self.parts = np.empty((len(variances), len(s), network.meters, network.meters), complex)
        for own, factored in zip(self._few, self._factored, strict=True):
            self.parts[:, own] = [each.mT @ each.conj() for each in np.split(factored.left()[1], len(variances), 1)]
        self.matrices = np.tensordot(variances, self.parts, 1)

    def pull_back(self, cotangents: Any) -> Array:
        """The gradient of Re Σ cotangents × matrices, in the network's numbers."""
        network, cotangents = self._network, cotangents + cotangents.mT.conj()
        of_values, gradient = np.empty((len(cotangents), len(network.pattern.rows)), complex), np.zeros(network.size)
        for own, factored in zip(self._few, self._factored, strict=True):
            left, transfers = factored.left()
            right = factored.right((self._variances * transfers.conj()) @ cotangents[own].mT)
            of_values[own] = network.pattern.of_product(left, right)
        in_all = of_values.real.sum(axis=0)
        for each, reduced in zip(self._groups, self._reduced, strict=True):
            of_matrices, element = in_all[each.places], each.group.element
            if reduced:
                halves = np.einsum("cano,ncoi->cani", reduced.left, of_values[:, each.places])
                of_matrices = (_merged(halves) @ _merged(reduced.right).mT).real
            each.pull_back(of_matrices[:, element.rows, element.columns], gradient)
        return gradient

    def push_forward(self, step: Array) -> Any:
        """The change of the matrices with a step in the numbers. It costs by the copies that the step touches."""
        network, changes, half = self._network, [], np.zeros_like(self.matrices)
        for each, reduced in zip(self._groups, self._reduced, strict=True):
            if len(touched := np.flatnonzero((steps := step[each.varying]).any(axis=1))):
                entries = np.einsum("ck,cke->ce", steps[touched], each.entries.slopes[touched])
                change = each.group.element.matrices(entries)
                if reduced:
                    right = reduced.right[touched]
                    halves = (
                        (change @ _merged(right).view(float)).view(complex).reshape(*change.shape[:2], *right.shape[2:])
                    )
                    change = np.einsum("cano,cani->ncoi", reduced.left[touched], halves)
                changes.append((each.places[touched], change))
        if not changes:
            return half
        taken = np.unique(np.concatenate([places.ravel() for places, _ in changes]))
        values = network.summed(
            [(np.searchsorted(taken, places), each) for places, each in changes], len(half), len(taken)
        )
        rows, numbers = np.unique(network.pattern.rows[taken], return_inverse=True)
        pattern = Sparsity(numbers.astype(np.intc), network.pattern.columns[taken])
        for own, (left, right) in zip(self._few, self._sides, strict=True):
            half[own] = left[:, rows].mT @ pattern.times(values[own], right, len(rows))
        return half + half.mT.conj()

    @cached_property
    def _sides(self) -> list[tuple[Any, Any]]:
        lefts = ((each, *each.left()) for each in self._factored)
        return [(left, each.right(self._variances * transfers.conj())) for each, left, transfers in lefts]


def _reduced(at: GroupAt, s: Any) -> tuple[Any, _Reduced | None]:
    """D + C (s − A)⁻¹ B, as (copy, output, input), and if it has states, for each frequency."""
    element = at.group.element
    matrices, states = element.matrices(at.entries.values), len(element.states)
    if not states:
        return matrices, None
    shifted = s[:, None, None, None] * np.eye(states) - matrices[:, :states, :states]
    right = np.linalg.solve(shifted, matrices[None, :, :states, states:])
    left = np.linalg.solve(shifted.mT, matrices[None, :, states:, :states].mT)

    def whole(part: Any) -> Any:
        ports = np.broadcast_to(np.eye(part.shape[3]), (*part.shape[:2], part.shape[3], part.shape[3]))
        return np.ascontiguousarray(np.concatenate([part, ports], axis=2).transpose(1, 2, 0, 3))

    transfers = matrices[:, states:, states:] + matrices[:, states:, :states] @ right
    return transfers, _Reduced(whole(left), whole(right))


def _merged(array: Any) -> Any:
    return array.reshape(*array.shape[:2], array.shape[2] * array.shape[3])
