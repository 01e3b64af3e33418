"""Elements joined at their ports, driven by noises and read by meters.

Their outputs add up in rows: first the balances, which are 0, then the meters. Their inputs are columns: first the
ports' values, then the noises. All their numbers are entries of one vector.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from parinv.base.chain import Array, Mask
from parinv.dynamics.elements import LinearElement, Sloped
from parinv.dynamics.rows import Sparsity

Indices = NDArray[np.intp]
_MOST_NUMBERS = 3000
"""In a group, over all its copies, so that its arrays stay small."""


@dataclass(frozen=True)
class Group:
    """Copies of one element, with a row for each in every array."""

    element: LinearElement
    numbers: Indices
    rows: Indices
    columns: Indices
    labels: Sequence[str] = ()
    """Of the copies, if their states are part of the system's modes."""

    def pieces(self) -> Iterator["Group"]:
        most = max(_MOST_NUMBERS // self.numbers.shape[1], 1) if self.element.states else len(self.rows)
        for first in range(0, len(self.rows), most):
            own = slice(first, first + most)
            arrays = {name: getattr(self, name)[own] for name in ("numbers", "rows", "columns", "labels")}
            yield replace(self, **arrays)


class GroupAt(NamedTuple):
    group: Group
    varying: Indices
    """Where each copy's numbers that may change are, in the vector."""
    places: Indices
    """Of each copy's outputs by inputs, among the entries of the network's pattern."""
    entries: Sloped
    outputs: Sloped

    def pull_back(self, of_entries: Array, into: Array) -> None:
        np.add.at(into, self.varying, np.einsum("cke,ce->ck", self.entries.slopes, of_entries))


class PortNetwork:
    def __init__(self, groups: Sequence[Group], ports: int, meters: int, noises: int, varies: Mask) -> None:
        """Only elements with no states may take a noise, and no meter does."""
        self.groups = [piece for group in groups for piece in group.pieces()]
        self.ports, self.meters, self.noises, self.size = ports, meters, noises, len(varies)
        self._varying = [np.flatnonzero(varies[group.numbers].any(axis=0)) for group in self.groups]
        keys = [each.columns[:, None] * (ports + meters) + each.rows[:, :, None] for each in self.groups]
        ordered = np.unique(np.concatenate([each.ravel() for each in keys]))
        self._places = [np.searchsorted(ordered, each) for each in keys]
        rows, columns = self.pattern = Sparsity(*np.array(np.divmod(ordered, ports + meters)[::-1], dtype=np.intc))
        self.is_read, self.is_driven = rows >= ports, columns >= ports
        self.is_balance = ~(self.is_read | self.is_driven)

    def at(self, numbers: Array) -> "NetworkAt":
        parts = zip(self.groups, self._varying, self._places, strict=True)
        groups = [
            GroupAt(g, g.numbers[:, own], places, *g.element.at(numbers[g.numbers], own)) for g, own, places in parts
        ]
        return NetworkAt(self, groups)

    def part(self, is_taken: Mask) -> Sparsity:
        return Sparsity(self.pattern.rows[is_taken], self.pattern.columns[is_taken])

    def summed(self, terms: Sequence[tuple[Indices, Any]], count: int, size: int | None = None) -> Any:
        """Entries for `count` matrices, from places and values: real ones for all alike, or complex ones for each."""
        alike = np.zeros(size or len(self.pattern.rows))
        values = np.zeros((len(alike), count), complex)
        for places, own in terms:
            if np.iscomplexobj(own):
                np.add.at(values, places, np.moveaxis(own, 0, -1))
            else:
                np.add.at(alike, places, own)
        return values.T + alike


@dataclass(frozen=True)
class NetworkAt:
    network: PortNetwork
    groups: Sequence[GroupAt]

    def readings(self) -> tuple[Array, sparse.csr_array]:
        """Each meter's at rest, and its gradient in the numbers."""
        network = self.network
        values, entries = np.zeros(network.meters), []
        for group, varying, _, _, outputs in self.groups:
            copies, own = np.nonzero(group.rows >= network.ports)
            if len(meters := group.rows[copies, own] - network.ports):
                values[meters] = outputs.values[copies, own]
                entries.append((outputs.slopes[copies, :, own], np.repeat(meters, varying.shape[1]), varying[copies]))
        slopes, *places = (np.concatenate(each, axis=None) for each in zip(*entries, strict=True))
        gradients = sparse.coo_array((slopes, tuple(places)), (network.meters, network.size))
        return values, gradients.tocsr()
