"""A grid as a network of linearised elements, whose numbers follow from the case and its power flow.

A bus's ports are its voltage's real and imaginary parts. Its balances are the current's, in the other order, which puts
the susceptances on the diagonal.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache

import numpy as np
from sympy import Symbol

from parinv.base.chain import Array
from parinv.dynamics.elements import Element, LinearElement
from parinv.dynamics.network import Group, NetworkAt, PortNetwork
from parinv.grid.assembly import LOAD_NOISE, frequency_rate
from parinv.grid.case import Branch, Generator
from parinv.grid.kinds import Kind, declared, kind_of
from parinv.grid.machines import Machine
from parinv.grid.meters import OF_ROTORS, Meter, reading
from parinv.grid.network import PowerSystem
from parinv.grid.operating_point import OperatingPoint
from parinv.grid.unit import Phasor, Unit

_NO_LIMIT = 1e6
"""Small fluctuations meet no limit."""

_NEAR, _FAR = Unit.voltage, Phasor(Symbol("far_vr"), Symbol("far_vi"))
_AT_REST = {"vr": Symbol("vr0"), "vi": Symbol("vi0")}
_POWER = Phasor(Symbol("p0"), Symbol("q0"))

_Numbers = dict[str, int]
"""Where each of an element's numbers is in the vector."""
_Copy = tuple[list[int], list[int], list[int], str]
"""Its numbers, rows, columns and label."""


class LinearGrid:
    """Its meters read per unit and radians. The first half of its noises scale the loads, and the rest are reactive."""

    def __init__(
        self,
        grid: PowerSystem,
        values: Mapping[str, float],
        meters: Sequence[Meter],
        noisy: Sequence[int],
        frequency_lag: float,
    ) -> None:
        """`values` are the devices' parameters and the load noise, by their full names."""
        case, self.grid, self._meters, self.noisy = grid.case, grid, meters, noisy
        self.operating_point = OperatingPoint(case, grid.flow)
        buses, factors = len(case.buses), sum(self.operating_point.sizes)
        self._start = [1.0] * factors + [0.0] * 2 * (phasors := 2 * buses + len(case.generators))
        self.factors = self.operating_point.split(np.arange(factors))
        self._factors, self._outputs = slice(factors), slice(factors, len(self._start))
        self._phasors = factors + np.arange(phasors)[:, None] + [0, phasors]
        self._generators = {generator: 2 * buses + number for number, generator in enumerate(case.generators)}
        self.places = {name: self._add(value) for name, value in values.items()}
        self.places |= {f"ZX_{each.label}": self._add(each.generator.impedance.imag) for each in grid.machines}
        self.sizes = np.array([self._add(1.0) for _ in noisy], dtype=int)
        """Where the factor on each noisy load's own fluctuations is."""
        varying, self._ports = len(self._start), 2 * buses
        shared = {"radians_per_second": case.radians_per_second, "step": 1.0, "lag": frequency_lag}
        self._shared = self._known(**shared) | {LOAD_NOISE: self.places[LOAD_NOISE]}
        self._copies: defaultdict[LinearElement, list[_Copy]] = defaultdict(list)
        self._add_network()
        self._add_loads()
        self._add_machines([machine.with_values(values) for machine in grid.machines])
        self._add_meters()
        groups = []
        for element, copies in self._copies.items():
            *arrays, labels = zip(*copies, strict=True)
            numbers, rows, columns = (np.array(each, dtype=int) for each in arrays)
            groups.append(Group(element, numbers, rows, columns, labels if all(labels) else ()))
        self.start = np.array(self._start)
        self.network = PortNetwork(
            groups, self._ports, len(meters), 2 * len(noisy), np.arange(len(self.start)) < varying
        )

    def at(self, numbers: Array) -> "LinearGridAt":
        """Those of them that follow from the power flow are worked out."""
        return LinearGridAt(self, numbers, self._factors, self._outputs)

    def _add(self, value: float) -> int:
        self._start.append(value)
        return len(self._start) - 1

    def _known(self, **values: float) -> _Numbers:
        return {name: self._add(value) for name, value in values.items()}

    def _join(
        self, element: LinearElement, numbers: _Numbers, rows: list[int], columns: list[int], label: str = ""
    ) -> None:
        own = [numbers[name] if name in numbers else self._shared[name] for name in element.names]
        self._copies[element].append((own, rows, columns, label))

    def _ports_of(self, *buses: int) -> list[int]:
        return [2 * self.grid.case.position[bus] + part for bus in buses for part in (0, 1)]

    def _balances_of(self, *buses: int) -> list[int]:
        return [port ^ 1 for port in self._ports_of(*buses)]

    def _phasor(self, names: str, number: int) -> _Numbers:
        return dict(zip(names.split(), self._phasors[number].tolist(), strict=True))

    def _voltage(self, bus: int, names: str = "vr0 vi0") -> _Numbers:
        return self._phasor(names, self.grid.case.position[bus])

    def _generated(self, generator: Generator) -> _Numbers:
        return self._voltage(generator.bus) | self._phasor("p0 q0", self._generators[generator])

    def _of_branch(self, branch: Branch, number: int) -> _Numbers:
        parts = {"impedance": int(self.factors.impedance[number])}
        for entry, value in enumerate((*branch.series, *branch.shunts)):
            parts |= self._known(**{f"g{entry}": value.real, f"b{entry}": value.imag})
        return parts

    def _add_network(self) -> None:
        case = self.grid.case
        for number, branch in enumerate(case.branches):
            rows, columns = self._balances_of(*branch.buses), self._ports_of(*branch.buses)
            self._join(_branch(), self._of_branch(branch, number), rows, columns, "branch")
        for bus, admittance in case.shunts:
            numbers = self._known(g=admittance.real, b=admittance.imag)
            self._join(_shunt(), numbers, self._balances_of(bus), self._ports_of(bus), "shunt")

    def _add_loads(self) -> None:
        case, is_power = self.grid.case, self.grid.settings.loads == "power"
        noises = {bus: number for number, bus in enumerate(self.noisy)}
        for bus in dict.fromkeys(load.bus for load in case.loads):
            numbers = self._voltage(bus) | self._phasor("p0 q0", len(case.buses) + case.position[bus])
            columns = self._ports_of(bus)
            if bus in noises:
                numbers["size"] = int(self.sizes[noises[bus]])
                columns += [self._ports + noises[bus], self._ports + len(noises) + noises[bus]]
            self._join(_load(is_power, bus in noises, -1), numbers, self._balances_of(bus), columns, "load")
        for each in self.grid.netted:
            rows, columns = self._balances_of(each.bus), self._ports_of(each.bus)
            self._join(_load(is_power, False, 1), self._generated(each), rows, columns, "load")

    def _add_machines(self, machines: Sequence[Machine]) -> None:
        rows = {(e.machine.label, e.kind): self._ports + n for n, e in enumerate(self._meters) if e.machine}
        for machine in machines:
            generator, label = machine.generator, machine.label
            numbers = {name: self.places[f"{name}_{label}"] for name in (*machine.names, "ZX")}
            known = {"ZR": generator.impedance.real, "MBASE": generator.mva, "base": generator.mva / self.grid.case.mva}
            read = {kind: row for (owner, kind), row in rows.items() if owner == label}
            self._join(
                _unit(kind_of(machine), tuple(read)),
                numbers | self._generated(generator) | self._known(**known),
                [*self._balances_of(generator.bus), *read.values()],
                self._ports_of(generator.bus),
                label,
            )

    def _add_meters(self) -> None:
        for row, meter in enumerate(self._meters, self._ports):
            if branch := meter.branch:
                numbers = self._of_branch(branch, self.grid.case.branches.index(branch))
                numbers |= self._voltage(branch.buses[0]) | self._voltage(branch.buses[1], "far_vr0 far_vi0")
                element = _branch_meter(meter.kind, branch.buses.index(meter.bus))
                self._join(element, numbers, [row], self._ports_of(*branch.buses))
            elif not meter.machine:
                self._join(_bus_meter(meter.kind), self._voltage(meter.bus), [row], self._ports_of(meter.bus))


class LinearGridAt:
    def __init__(self, grid: LinearGrid, numbers: Array, factors: slice, outputs: slice) -> None:
        self._factors, self._outputs, self.numbers = factors, outputs, numbers.copy()
        self._flow = grid.operating_point.at(numbers[factors])
        self.numbers[outputs] = self._flow.outputs
        self.network: NetworkAt = grid.network.at(self.numbers)

    def completed(self, step: Array) -> Array:
        """A step in the numbers, with what it does to the power flow."""
        step = step.copy()
        if step[self._factors].any():
            step[self._outputs] = self._flow.push_forward(step[self._factors])
        return step

    def pull_back(self, gradients: Array) -> Array:
        """The transpose of that, for each row."""
        gradients = gradients.copy()
        gradients[:, self._factors] += self._flow.pull_back(gradients[:, self._outputs])
        return gradients


def _branch_currents() -> list[Phasor]:
    """Into each end."""
    factor = Symbol("impedance")

    def drawn(voltage: Phasor, entry: int) -> Phasor:
        return voltage.times(*(Symbol(f"{part}{entry}") / (factor if entry < 4 else 1) for part in "gb"))

    ends = enumerate((_NEAR, _FAR))
    return [drawn(_NEAR, 2 * end).plus(drawn(_FAR, 2 * end + 1)).plus(drawn(own, 4 + end)) for end, own in ends]


@cache
def _branch() -> LinearElement:
    currents = [-part for current in _branch_currents() for part in current]
    return LinearElement(Element(["vr", "vi", "far_vr", "far_vi"], currents))


@cache
def _branch_meter(kind: str, end: int) -> LinearElement:
    rest = _AT_REST | {"far_vr": Symbol("far_vr0"), "far_vi": Symbol("far_vi0")}
    output = reading(kind, (_NEAR, _FAR)[end], _branch_currents()[end])
    return LinearElement(Element(list(rest), [output], rest=rest, is_read=True))


@cache
def _bus_meter(kind: str) -> LinearElement:
    if kind != "f":
        return LinearElement(Element(list(_AT_REST), [reading(kind, _NEAR, _NEAR)], rest=_AT_REST, is_read=True))
    rate, rest = frequency_rate(Symbol("lag")), _AT_REST | {"phase": reading("va", _NEAR, _NEAR)}
    return LinearElement(Element(list(_AT_REST), [rate / Symbol("radians_per_second")], {"phase": rate}, rest, True))


@cache
def _shunt() -> LinearElement:
    return LinearElement(Element(["vr", "vi"], _NEAR.times(-Symbol("g"), -Symbol("b"))))


@cache
def _load(is_power: bool, is_noisy: bool, sign: int) -> LinearElement:
    power, noises = _POWER, ["scaling", "reactive"] * is_noisy
    if is_noisy:
        size = Symbol(LOAD_NOISE) * Symbol("size")
        power = power.times(1 + size * Symbol("scaling")).plus(Phasor(0, size * power.magnitude * Symbol("reactive")))
    voltage = _NEAR if is_power else Unit.voltage_at_rest
    current = _NEAR.times(power.real, -power.imag).times(sign / (voltage.real**2 + voltage.imag**2))
    return LinearElement(Element(["vr", "vi", *noises], current, rest=_AT_REST | dict.fromkeys(noises, 0)))


@cache
def _unit(kind: Kind, read: Collection[str]) -> LinearElement:
    unit, terms = declared(kind)
    voltage, current = Unit.voltage_at_rest, Phasor(terms["vr"], terms["vi"])
    at_rest = voltage.times(_POWER.real, -_POWER.imag).times(1 / (Symbol("base") * (voltage.real**2 + voltage.imag**2)))
    rest = _AT_REST | {"ir0": at_rest.real, "ii0": at_rest.imag} | unit.rest
    rest |= {f"{name}_{side}": _NO_LIMIT for name in unit.limited for side in ("below", "above")}
    readings = [Symbol(each) if each in OF_ROTORS else reading(each, _NEAR, current) for each in read]
    return LinearElement(Element(["vr", "vi"], [*current, *readings], unit.rates, rest, is_read=bool(read)))
