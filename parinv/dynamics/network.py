"""Elements joined at their ports, driven by noises and read by meters.

Their outputs add up in rows: first the balances, which are 0, then the meters. Their inputs are columns: first the
ports' values, then the noises. All their numbers are entries of one vector.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from parinv.base.chain import Array, Mask
from parinv.dynamics.elements import Linearised, Slopes

Indices = NDArray[np.intp]
_MOST_COPIES = 256
"""In a group, so that what is gathered for it at all frequencies stays small."""


@dataclass(frozen=True)
class Group:
    """Copies of one element, with a row for each in every array."""

    element: Linearised
    numbers: Indices
    rows: Indices
    """An output that nothing reads goes to the row after the last meter's."""
    columns: Indices
    labels: Sequence[str] = ()
    """Of the copies, if their states are part of the system's modes."""

    def pieces(self) -> Iterator["Group"]:
        for first in range(0, len(self.rows), _MOST_COPIES):
            own = slice(first, first + _MOST_COPIES)
            arrays = {name: getattr(self, name)[own] for name in ("numbers", "rows", "columns", "labels")}
            yield replace(self, **arrays)


class GroupAt(NamedTuple):
    group: Group
    varying: Indices
    """Where each copy's numbers that may change are, in the vector."""
    entries: Slopes
    outputs: Slopes

    def pull_back(self, of_entries: Array, into: Array) -> None:
        np.add.at(into, self.varying, np.einsum("cke,ce->ck", self.entries.slopes, of_entries))


class Network:
    def __init__(self, groups: Sequence[Group], ports: int, meters: int, noises: int, varies: Mask) -> None:
        """Only elements with no states may take a noise, and no meter does."""
        self.groups = [piece for group in groups for piece in group.pieces()]
        self.ports, self.meters, self.noises, self.size = ports, meters, noises, len(varies)
        self._varying = [np.flatnonzero(varies[group.numbers].any(axis=0)) for group in self.groups]
        pairs = [np.broadcast_arrays(each.rows[:, :, None], each.columns[:, None]) for each in self.groups]
        rows, columns = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
        is_balance, is_port = rows < ports, columns < ports
        self.balances = Pattern(rows, columns, is_balance & is_port, (ports, ports))
        self.driven = Pattern(rows, columns - ports, is_balance & ~is_port, (ports, noises))
        self.read = Pattern(columns, rows - ports, ~is_balance & (rows < ports + meters), (ports, meters))

    def at(self, numbers: Array) -> "NetworkAt":
        parts = zip(self.groups, self._varying, strict=True)
        return NetworkAt(self, [GroupAt(g, g.numbers[:, v], *g.element.at(numbers[g.numbers], v)) for g, v in parts])


class Pattern:
    """A sparse matrix that is the sum of some of the elements' entries, all end to end."""

    def __init__(self, rows: Indices, columns: Indices, is_taken: Mask, shape: tuple[int, int]) -> None:
        taken = np.flatnonzero(is_taken)
        keys, places = np.unique(columns[taken] * shape[0] + rows[taken], return_inverse=True)
        self._sums = sparse.csr_array((np.ones(len(taken)), (places, taken)), (len(keys), len(rows)))
        self._matrix = sparse.csc_array((np.ones(len(keys), complex), np.divmod(keys, shape[0])[::-1]), shape)

    def each(self, entries: NDArray[np.complex128]) -> Iterator[sparse.csc_array]:
        """For each row of entries. Every matrix overwrites the one before."""
        for sums in (self._sums @ entries.T).T:
            self._matrix.data[:] = sums
            yield self._matrix


@dataclass(frozen=True)
class NetworkAt:
    network: Network
    groups: Sequence[GroupAt]

    def readings(self) -> tuple[Array, Array]:
        """Each meter's at rest, and its gradient in the numbers."""
        network = self.network
        values, gradients = np.zeros(network.meters), np.zeros((network.meters, network.size))
        for group, varying, _, outputs in self.groups:
            meters = group.rows - network.ports
            for copy, output in np.argwhere((meters >= 0) & (meters < network.meters)):
                values[meters[copy, output]] = outputs.values[copy, output]
                np.add.at(gradients[meters[copy, output]], varying[copy], outputs.slopes[copy, :, output])
        return values, gradients
