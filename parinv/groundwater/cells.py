"""MODFLOW's own equations in UFL, so that a fitted K gives the same heads there.

Cells' centres are the mesh's vertices, and forms are summed over the triangles' corners. Each corner takes care of the
edge to the next, whose values follow from the gradient. Any vertex that is no active cell hangs by one edge from one
that is, and so has its head and takes no water.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import firedrake as fd
import numpy as np
import ufl
from scipy.sparse import coo_array, csgraph

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError
from parinv.groundwater.amounts import Amounts
from parinv.groundwater.cell_stresses import CellStresses
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.media import DRY, Expression, Mark, rounded_ramp, saturated, space_of
from parinv.groundwater.packages import LEVELS
from parinv.pde.exchanges import ROUNDING
from parinv.pde.geometry import Indices, show

_AT_CORNERS = fd.dx(scheme="KMV", degree=1)
_KINDS = {"RIV": "river", "DRN": "drain", "GHB": "head-dependent", "CHD": "fixed head", "WEL": "pumping"}
_DRY_UPSTREAM = 1e-5
"""With the upstream saturation, thin sheets of water can be solved for."""
_FOLD = 2**0.5 - 1
"""Below this share of its neighbour's water, the harmonic mean would let a cell draw less the further it falls.

MODFLOW would let it collapse and switch it off. Here its thickness counts as no less.
"""
_THIN = 1e-6
"""A cell that water only passes through has this share of the typical resistance."""


class Cells:
    """It is a `Medium`. The packages' wells run in the cases that are `pumped`."""

    def __init__(self, darcy: Darcy, amounts: Amounts, pumped: Sequence[bool]) -> None:
        assert darcy.simulation
        self._model, self._amounts, self._domain = darcy.simulation, amounts, amounts.domain
        model, self._network = self._model, self._model.network
        self.space = space_of(self._domain.mesh, 1, len(model.active))
        self.is_conductivity, self.scalars = [True] * len(model.active), list[str]()
        self._own = self._network.vertices_at(self._domain.points)
        self._corners = self._network.vertices_at(self._domain.corners)
        self._edges = self._at_corners(np.roll(self._domain.corners, -1, axis=1) - self._domain.corners)
        self._is_cell = self._own < len(self._network.cells)
        self._cell = self._network.cells[np.where(self._is_cell, self._own, 0)]
        self._carries = model.active | (model.passes & _between(model.active))
        hung = [self._network.hung_from(each & model.active.any(axis=0)) for each in self._carries]
        self._following = [following for _, following in hung]
        self._nearest = np.array([self._network.hung_from(each)[0] for each in model.active])
        self.means = list(np.log(self._at_vertices(model.k)))

        stresses = CellStresses(model, darcy.packages, amounts, self._cell, self._is_cell, pumped)
        self.fixed, self.exchanges, self.drives = stresses.fixed, stresses.exchanges, stresses.drives
        self._is_fixed, self._storativity = stresses.is_fixed, self._stated_storage(darcy)
        self._require_outlets(darcy)

    def scale_and_guess(self, levels: Sequence[tuple[Array, Array]]) -> tuple[float, Array]:
        model = self._model
        stages = [each.columns[LEVELS[each.kind]] for each in model.packages if each.kind in LEVELS]
        highest = np.concatenate([*stages, *(heads for _, heads in levels)]).max()
        wet = np.minimum(model.top, np.maximum(model.start, highest)) - model.bottom
        layers = [np.median(each[own]) for each, own in zip(wet, model.active & (wet > 0), strict=True) if own.any()]
        scale = float(min(layers, default=1.0))
        return scale, np.maximum(highest + scale / 10, self._at_vertices(model.bottom) + scale).T

    def marks(self) -> list[Mark]:
        centres = self._network.geometry.vertices[self._network.vertex_of]
        return [
            Mark.at(_KINDS[each.kind], "", centres[each.cells[each.layers == layer]], layer)
            for each in self._model.packages
            for layer in np.unique(each.layers).tolist()
        ]

    def floor(self, points: Array, layer: int) -> Array:
        cells = self._nearest[layer, self._network.vertices_at(points)]
        return np.where(self._model.convertible[layer, cells], self._model.bottom[layer, cells], -np.inf)

    def has_ground(self, points: Array, layers: Indices) -> Mask:
        return self._model.active[layers, self._network.cells_at(points)]

    def flow(self, heads: Any, fields: Any, tests: Any, scalars: Mapping[str, Expression], scale: float) -> ufl.Form:
        total = sum(self._along_edges(n, *each, scale) for n, each in enumerate(zip(heads, fields, tests, strict=True)))
        halves = [self._half_resistance(layer, m) for layer, m in enumerate(fields)]
        for n in range(len(fields) - 1):
            areas = self._densities(self._carries[n] & self._carries[n + 1])
            total += areas / (halves[n] + halves[n + 1]) * (heads[n] - heads[n + 1]) * (tests[n] - tests[n + 1])
        return total * _AT_CORNERS

    def stored(self, heads: Any, tests: Any, scalars: Mapping[str, Expression], scale: float) -> ufl.Form:
        if (size := self._storativity) is None:
            return sum(self._held_water(n, u, scale) * tests[n] for n, u in enumerate(heads)) * _AT_CORNERS
        if isinstance(size, str):
            size = fd.exp(scalars[size]) if size in self._amounts.fields else scalars[size]
        layers = zip(self._model.active, heads, tests, strict=True)
        return size * sum(self._densities(active) * u * v for active, u, v in layers) * _AT_CORNERS

    def gains(self, heads: Any, xi: Any, tests: Any, scalars: Mapping[str, Expression]) -> dict[str, ufl.Form]:
        """The forcing multiplies the pattern of RCH."""
        model, mean = self._model, self._model.mean_recharge
        highest = model.active & (np.cumsum(model.active, axis=0) == 1) & ~self._is_fixed
        pattern = model.recharge / mean if mean else highest
        shares = sum(self._densities(each) * v for each, v in zip(pattern, tests, strict=True))
        return {"recharge": xi * shares * _AT_CORNERS}

    def gap_to_start(self, state: Array) -> float:
        """The most by which these heads differ from those of IC, in cells that are not fixed."""
        model = self._model
        floors = np.where(model.convertible, model.bottom, -np.inf)[:, self._cell]
        gaps = np.maximum(state.reshape(-1, len(floors)).T, floors) - np.maximum(model.start[:, self._cell], floors)
        counts = (model.active & ~self._is_fixed)[:, self._cell] & self._is_cell
        return max(self._domain.comm.allgather(float(np.abs(gaps[counts]).max(initial=0.0))))

    def _stated_storage(self, darcy: Darcy) -> str | fd.Function | None:
        """model.storage, as a function or the name of an unknown."""
        if not darcy.is_transient and darcy.initial != "steady":
            raise InputError("model.initial has no effect without model.storage or a transient period; remove it")
        if darcy.storage is None:
            if (own := self._model.storage) and not (own.specific.any() or own.drained.any()):
                raise InputError(f"{darcy.modflow}: STO gives no cell any storage; give SS, or model.storage")
            return None
        values, name = self._amounts.at("model.storage", darcy.storage, self._domain.points, is_size=True)
        self.scalars += [name] if name else []
        return name or self._function(values)

    def _held_water(self, layer: int, u: Expression, scale: float) -> Expression:
        """As STO has it."""
        model, storage = self._model, self._model.storage
        assert storage
        converts, thickness = storage.convertible[layer], np.where(model.active, model.top - model.bottom, 0.0)[layer]
        confined = self._densities(storage.specific[layer] * thickness * ~converts) * u
        if not converts.any():
            return confined
        top, bottom = (self._function(self._at_vertices(each)[layer]) for each in (model.top, model.bottom))
        wet = saturated(u, bottom, top, scale, _DRY_UPSTREAM if model.is_upstream else DRY)
        if storage.is_confined_only:
            pressed = (top - bottom) * rounded_ramp(u - top, fd.Constant(ROUNDING * scale))
        else:
            pressed = wet * (u - bottom - wet / 2)
        drained, specific = self._densities(storage.drained[layer]), self._densities(storage.specific[layer] * converts)
        return confined + drained * wet + specific * pressed

    def _along_edges(self, layer: int, u: Expression, m: Expression, v: Expression, scale: float) -> Expression:
        model, (share, *reaches) = self._model, self._at_corners(self._links(layer))
        tops, bottoms, flags = (
            self._ends(self._function(self._at_vertices(each)[layer]))
            for each in (model.top, model.bottom, model.convertible)
        )
        thicknesses = wholes = [top - bottom for top, bottom in zip(tops, bottoms, strict=True)]

        def wet(end: int, head: Expression, dry: float = DRY) -> Expression:
            return flags[end] * saturated(head, bottoms[end], tops[end], scale, dry) + (1 - flags[end]) * wholes[end]

        heads, may_dry = self._ends(u), (model.convertible & model.active)[layer].any()
        if may_dry and model.is_upstream:
            lean = self._rise(u) / fd.sqrt(self._rise(u) ** 2 + fd.Constant((ROUNDING * scale / 10) ** 2))
            here, ahead = (wet(end, heads[end], _DRY_UPSTREAM) / wholes[end] for end in (0, 1))
            share *= ((1 - lean) * here + (1 + lean) * ahead) / 2
        elif may_dry:
            own, width = [wet(end, heads[end]) for end in (0, 1)], fd.Constant(DRY * scale / 2)
            offered = [own[1 - end] - rounded_ramp(own[1 - end] - wet(end, heads[1 - end]), width) for end in (0, 1)]
            thicknesses = [b + rounded_ramp(_FOLD * other - b, width) for b, other in zip(own, offered, strict=True)]
        resistance = sum(
            reach * fd.exp(-k) / b for reach, k, b in zip(reaches, self._ends(m), thicknesses, strict=True)
        )
        return share / resistance * self._rise(u) * self._rise(v)

    def _rise(self, value: Expression) -> Expression:
        return fd.dot(fd.grad(value), self._edges)

    def _ends(self, value: Expression) -> tuple[Expression, Expression]:
        return value, value + self._rise(value)

    def _at_vertices(self, values: Any) -> Array:
        """For each layer, at this rank's, from the nearest active cell."""
        return np.take_along_axis(values, self._nearest[:, self._own], axis=1).astype(float)

    def _function(self, values: Array) -> fd.Function:
        function = fd.Function(self._domain.space)
        function.dat.data_wo[:] = values
        return function

    def _densities(self, values: Any) -> fd.Function:
        """Its sum over the corners is that of these values times the cells' areas."""
        return self._function((values * self._network.areas)[self._cell] * self._is_cell / self._domain.volumes)

    def _at_corners(self, values: Array) -> fd.Function:
        element = fd.VectorElement(fd.BrokenElement(self._domain.space.ufl_element()), dim=values.shape[-1])
        function = fd.Function(space := fd.FunctionSpace(self._domain.mesh, element))
        function.dat.data_wo[space.cell_node_map().values] = values
        return function

    def _links(self, layer: int) -> Array:
        """For each corner's edge: its weight, and each end's resistance at a transmissivity of 1."""
        network, count = self._network, len(self._network.geometry.vertices)
        cells = network.cells[network.links]
        is_open = self._model.active[layer, cells].all(axis=1)
        across = network.across[:, None]
        reaches = (network.reaches * (1 - across + across / self._model.anisotropy[layer, cells]))[is_open]
        hanging = np.flatnonzero(self._following[layer] >= 0)
        pairs = np.vstack([network.links[is_open], np.column_stack([hanging, self._following[layer][hanging]])])
        reaches = np.vstack([reaches, np.full((len(hanging), 2), 0.5)])
        pairs, first = np.unique(np.vstack([pairs, pairs[:, ::-1]]), axis=0, return_index=True)
        table = coo_array((reaches.T.ravel()[first], tuple(pairs.T)), (count, count)).tocsr()
        here, ahead = self._corners.ravel(), np.roll(self._corners, -1, axis=1).ravel()
        near, far, corners = table[here, ahead], table[ahead, here], self._domain.corners
        thirds = np.repeat(np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) / 6, 3)
        weights = (near > 0) / network.neighbours[here, ahead] / thirds
        return np.column_stack([weights, np.where(near > 0, near, 1.0), np.where(near > 0, far, 1.0)]).reshape(-1, 3, 3)

    def _half_resistance(self, layer: int, field: Expression) -> Expression:
        model = self._model
        halves = (model.top - model.bottom) / 2 / np.where(model.active, model.k33, 1.0)
        halves = np.where(model.active, halves, _THIN * np.median(halves[model.active]))[layer, self._cell]
        if model.k33_follows:
            return self._function(halves * np.exp(self.means[layer])) * fd.exp(-field)
        return self._function(halves)

    def _require_outlets(self, darcy: Darcy) -> None:
        """A part that is cut off from all boundaries has no steady heads."""
        model, network, numbers = self._model, self._network, np.arange(self._carries.size).reshape(self._carries.shape)
        cells, stacked = network.cells[network.links], self._carries[:-1] & self._carries[1:]
        links = np.vstack(
            [
                numbers[:, cells][model.active[:, cells].all(axis=2)],
                np.column_stack([numbers[:-1][stacked], numbers[1:][stacked]]),
            ]
        )
        _, parts = csgraph.connected_components(coo_array((np.ones(len(links)), tuple(links.T)), (numbers.size,) * 2))
        held = [
            parts[numbers[each.layers, each.cells]][each.columns.get("cond", np.ones(len(each.cells))) != 0]
            for each in model.packages
            if each.kind in LEVELS
        ]
        is_adrift = model.active & ~np.isin(parts, np.concatenate([[], *held])).reshape(numbers.shape)
        if is_adrift.any() and not (darcy.rivers or darcy.drains):
            layer, cell = np.argwhere(is_adrift)[0]
            raise InputError(
                f"{darcy.modflow}: no CHD, RIV, DRN or GHB is connected to the cell of layer {layer + 1} at "
                f"{show(network.geometry.vertices[network.vertex_of[cell]])}, so it has no steady head"
                + (" to start from" if model.periods.is_transient else "")
            )


def _between(active: Any) -> Any:
    """Whether there are active cells above and below."""
    return np.logical_or.accumulate(active) & np.logical_or.accumulate(active[::-1])[::-1]
