"""An aquifer by finite elements, on any mesh."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import firedrake as fd
import numpy as np
import ufl

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.groundwater.amounts import Amounts
from parinv.groundwater.darcy import Darcy
from parinv.groundwater.media import Expression, Mark, saturated, space_of
from parinv.inference.guesses import stated
from parinv.pde.boundaries import Held
from parinv.pde.exchanges import Exchange
from parinv.pde.geometry import Indices, Source, show
from parinv.pde.profiles import profile
from parinv.pde.projection import project
from parinv.pde.settings import FieldFile
from parinv.pde.transient.drives import Drive


class _Surface(NamedTuple):
    at: Source
    function: fd.Function


class FiniteElements:
    """It is a `Medium`."""

    def __init__(self, darcy: Darcy, amounts: Amounts) -> None:
        self._amounts, self._domain, self._stack = amounts, amounts.domain, darcy.stack
        self._keys = [f"layers.{number + 1}" if darcy.layers else "model" for number in range(len(self._stack))]
        self._one_layer = fd.FunctionSpace(self._domain.mesh, "CG", darcy.degree)
        self._nodes = self._domain.nodes(self._one_layer)
        self.space = space_of(self._domain.mesh, darcy.degree, len(self._stack))
        self.scalars, self.fixed = list[str](), dict[str, Held]()
        self.exchanges, self.means, self._tags = list[Exchange](), list[Array](), dict[tuple[str, int], int]()
        self.is_conductivity = [layer.bottom is not None for layer in self._stack]
        self._levels: list[tuple[Array, Array]] = []

        places = dict[tuple[int, int], str]()
        for number, layer in enumerate(self._stack):
            owner = self._keys[number] if darcy.layers and darcy.layers[number].head is not None else "model"
            for name, given in (layer.head or {}).items():
                key = f"{owner}.head.{name}"
                title = name if owner == "model" else f"{name} of layer {number + 1}"
                self._fix(title, key, given, number, self._tag(name, key, number, places))
        self._inflows = {
            name: (tag := self._tag(name, f"model.inflow.{name}", 0, places), self._inflow(name, given, tag))
            for name, given in darcy.inflow.items()
        }
        pairs = list(zip(self._keys, self._stack, strict=True))
        self._bottoms = [self._surface(f"{key}.bottom", layer.bottom) for key, layer in pairs]
        self._tops = [self._surface(f"{key}.top", layer.top) for key, layer in pairs]
        self._leakances = [self._map(f"{key}.leakance", layer.leakance, True)[0] for key, layer in pairs[:-1]]
        self._storages = [
            self._map(
                f"{key if darcy.layers and darcy.layers[number].storage is not None else 'model'}.storage",
                layer.storage,
                True,
            )[0]
            for number, (key, layer) in enumerate(pairs if darcy.is_transient else ())
        ]
        self._leakage, self.drives = None, list[Drive]()
        if leakage := darcy.leakage:
            head, levels = self._map("model.leakage.head", leakage.head)
            resistance, values = self._map("model.leakage.resistance", leakage.resistance, is_size=True)
            if self._domain.extremes(values)[0] == 0:
                raise InputError("model.leakage.resistance: it must be greater than 0")
            self._leakage = head, resistance
            self._levels.append((self._domain.points, levels))
        self._require_thickness()

    def scale_and_guess(self, levels: Sequence[tuple[Array, Array]]) -> tuple[float, Array]:
        own = self._domain.comm.allreduce(self._levels)
        points, heads = (np.concatenate(each) for each in zip(*own, *levels, strict=True))
        thicknesses = []
        for bottom, top in zip(self._bottoms, self._tops, strict=True):
            if bottom:
                wet = np.minimum(heads, top.at(points) if top else np.inf) - bottom.at(points)
                thicknesses += [float(np.median(wet[wet > 0]))] if (wet > 0).any() else []
        scale = min(thicknesses, default=float(np.ptp(heads))) or 1e-3 * float(self._domain.size.max())
        with together(self._domain.comm):
            floors = np.column_stack([self.floor(self._nodes, number) for number in range(len(self._stack))])
        return scale, np.maximum(heads.max() + scale / 10, floors + scale)

    def marks(self) -> list[Mark]:
        heads = [Mark("fixed head", name, self._domain.curve(tag), layer) for (name, layer), tag in self._tags.items()]
        return heads + [Mark("inflow", name, self._domain.curve(tag)) for name, (tag, _) in self._inflows.items()]

    def floor(self, points: Array, layer: int) -> Array:
        return bottom.at(points) if (bottom := self._bottoms[layer]) else np.full(len(points), -np.inf)

    def has_ground(self, points: Array, layers: Indices) -> Mask:
        return np.ones(len(points), bool)

    def flow(self, heads: Any, fields: Any, tests: Any, scalars: Mapping[str, Expression], scale: float) -> ufl.Form:
        total = 0
        for u, m, v, bottom, top in zip(heads, fields, tests, self._bottoms, self._tops, strict=True):
            thickness = saturated(u, bottom.function, top.function if top else None, scale) if bottom else 1
            total += fd.exp(m) * thickness * fd.inner(fd.grad(u), fd.grad(v))
        for n, leakance in enumerate(self._leakances):
            total += _value(leakance, scalars) * (heads[n] - heads[n + 1]) * (tests[n] - tests[n + 1])
        return total * fd.dx

    def stored(self, heads: Any, tests: Any, scalars: Mapping[str, Expression], scale: float) -> ufl.Form:
        sizes = (
            fd.exp(scalars[e]) if isinstance(e, str) and e in self._amounts.fields else _value(e, scalars)
            for e in self._storages
        )
        return sum(size * u * v for size, u, v in zip(sizes, heads, tests, strict=True)) * fd.dx

    def gains(self, heads: Any, xi: Any, tests: Any, scalars: Mapping[str, Expression]) -> dict[str, ufl.Form]:
        gains = {"recharge": xi * tests[0] * fd.dx}
        if self._leakage:
            head, resistance = (_value(each, scalars) for each in self._leakage)
            gains["leakage"] = (head - heads[0]) / resistance * tests[0] * fd.dx
        for name, (tag, inflow) in self._inflows.items():
            gains[f"inflow at {name}"] = self._domain.along(tag, _value(inflow, scalars) * tests[0])
        return gains

    def _tag(self, name: str, key: str, layer: int, places: dict[tuple[int, int], str]) -> int:
        tag = self._domain.boundary(name, key)
        if places.setdefault((tag, layer), key) != key:
            raise InputError(f"{key}: that boundary is given as {places[tag, layer]} already")
        return tag

    def _curve(self, given: Any, tag: int) -> Array | None:
        return self._domain.curve(tag) if self._domain.dimension == 2 and isinstance(given, FieldFile) else None

    def _fix(self, name: str, key: str, given: Any, layer: int, tag: int) -> None:
        nodes, self._tags[name, layer] = self._domain.own_nodes(self._one_layer, tag), tag
        heads, shift = self._amounts.at(key, given, self._nodes[nodes], self._curve(given, tag))
        self._levels.append((self._nodes[nodes], heads))
        entries, values = nodes * len(self._stack) + layer, 0 * heads if shift else heads
        if above := self.fixed.get(name):
            entries, values = np.append(above.entries, entries), np.append(above.values, values)
        self.fixed[name] = Held(entries, values, shift)

    def _inflow(self, name: str, given: Any, tag: int) -> str | fd.Function:
        key = f"model.inflow.{name}"
        if scalar := self._amounts.name(key, given):
            self.scalars.append(scalar)
            return scalar
        along = profile(stated(given), self._domain.axes, key, self._curve(given, tag))
        return project(self._domain, self._one_layer, along, tag)

    def _surface(self, key: str, given: Any) -> _Surface | None:
        if given is None:
            return None
        source = self._amounts.source(key, given)
        return _Surface(source, self._domain.function(self._domain.space, source))

    def _map(self, key: str, given: Any, is_size: bool = False) -> tuple[str | fd.Function, Array]:
        """A function or the name of a scalar, and its values as stated."""
        values, scalar = self._amounts.at(key, given, self._domain.points, is_size=is_size)
        if scalar:
            self.scalars.append(scalar)
            return scalar, values
        function = fd.Function(self._domain.space)
        function.dat.data_wo[:] = values
        return function, values

    def _require_thickness(self) -> None:
        with together(self._domain.comm):
            for key, bottom, top in zip(self._keys, self._bottoms, self._tops, strict=True):
                if top and bottom and (is_upside_down := top.function.dat.data_ro < bottom.function.dat.data_ro).any():
                    raise InputError(
                        f"{key}.top: it is below the bottom at {show(self._domain.points[is_upside_down][0])}"
                    )


def _value(given: Any, scalars: Mapping[str, Expression]) -> Expression:
    return scalars[given] if isinstance(given, str) else given
