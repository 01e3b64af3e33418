"""From a solved case and its machines to a system of equations at rest.

The algebraic variables are the real and imaginary parts of each bus's voltage, and their equations sum the currents
into the bus. Each kind of unit, load and meter is one `Part`, however many there are.
"""

import cmath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import sympy
from sympy import Symbol

from parinv.dynamics import Part, Start, System
from parinv.dynamics.system import Binding, Expression
from parinv.grid.case import Branch, RawCase
from parinv.grid.devices import MODELS
from parinv.grid.machines import Machine
from parinv.grid.meters import Meter, branch_end, reading
from parinv.grid.power_flow import PowerFlow
from parinv.grid.unit import Phasor, Unit, larger

LOAD_NOISE = "load_noise"
_LOW_VOLTAGE = 0.7
"""Below it a constant-power load becomes an impedance, or a fault would have no solution."""
_LIMIT_SLACK = 1e-6
_ROOM = 0.05
"""A limit that the power flow violates is moved this share of the range beyond the value at rest."""

_VOLTAGE, _FAR_VOLTAGE = Unit.voltage, Phasor(Symbol("far_vr"), Symbol("far_vi"))
_G, _B, _SCALE = sympy.symbols("g b scale")


@dataclass(frozen=True)
class Meters:
    """Units, as factors on per unit and radians. `vm_7` and `va_7` can be measured at every bus, and `f_7` at these."""

    frequency_buses: Collection[int] = ()
    voltage: Mapping[int, float] = field(default_factory=dict)
    angle: float = 1.0
    frequency: float = 1.0
    frequency_lag: float = 0.05
    currents: Mapping[str, Meter] = field(default_factory=dict)
    """The currents and powers that are measured, by name."""


class Assembly:
    """`parameters` and `constants` name the devices' parameters that stay symbols, such as H_3, and `LOAD_NOISE`."""

    def __init__(
        self, case: RawCase, flow: PowerFlow, step: float, parameters: Sequence[str], constants: Mapping[str, float]
    ) -> None:
        self._case, self._flow, self._step = case, flow, step
        self._parameters, self._constants = parameters, constants
        self._symbolic = {*parameters, *constants}
        self._parts: list[Part] = []
        self._given: dict[str, Expression] = {}
        self._outputs: list[str] = []
        self._held: list[str] = []
        self._switches: dict[Branch, str] = {}
        self._currents: dict[str, tuple[Phasor, Binding]] = {}
        """Out of each machine, by its label, with what the local names in it stand for."""
        self.noises: list[str] = []
        """The random inputs, each of mean 0 and variance 1."""
        self.passive: list[str] = []
        """The states that add no mode to the grid's: meters, and constants that depend on parameters."""
        self.widened: list[str] = []
        """What to tell of each limit that had to be moved."""

    def system(self) -> tuple[System, Start]:
        guesses: dict[str, float] = {}
        for bus in self._case.buses:
            voltage = self._voltage(bus)
            guesses |= dict(zip((f"vr.{bus}", f"vi.{bus}"), (voltage.real, voltage.imag), strict=True))
        system = System(
            self._parts,
            list(self._given),
            list(guesses),
            self._parameters,
            self.noises,
            self._held,
            self._outputs,
            self._constants,
        )
        return system, Start(self._given, guesses)

    def add_network(self, switched: Mapping[str, Sequence[Branch]], faults: Mapping[str, tuple[int, complex]]) -> None:
        """Each key becomes a held input: 1 while those branches are closed, or while that admittance is at its bus."""
        buses = list(self._case.buses)
        matrix = self._case.admittance(branch for branches in switched.values() for branch in branches).tocoo()
        fixed = zip(matrix.row, matrix.col, matrix.data, strict=True)
        self._add_currents(_FAR_VOLTAGE, [_entry(buses[row], buses[column], value) for row, column, value in fixed])
        entries = [(name, entry) for name, branches in switched.items() for b in branches for entry in b.entries()]
        entries += [(name, (bus, bus, admittance)) for name, (bus, admittance) in faults.items()]
        self._add_currents(_FAR_VOLTAGE.times(_SCALE), [_entry(*entry) | {"scale": name} for name, entry in entries])
        self._held += [*switched, *faults]
        self._switches = {branch: name for name, branches in switched.items() for branch in branches}

    def add_loads(self, demand: Mapping[int, complex], constant_power: bool, noisy: Collection[int] = ()) -> None:
        """A noisy load is multiplied by 1 + `LOAD_NOISE` × its own random input."""
        copies: defaultdict[bool, list[Binding]] = defaultdict(list)
        for bus, power in demand.items():
            squared = abs(self._voltage(bus)) ** 2
            copy = _entry(bus, bus, power.conjugate() / (1 if constant_power else squared))
            copies[bus in noisy].append(copy | {"noise": f"load_{bus}", "floor": min(_LOW_VOLTAGE**2, squared / 2)})
        squared = larger(_VOLTAGE.real**2 + _VOLTAGE.imag**2, Symbol("floor")) if constant_power else 1
        for is_noisy, bindings in copies.items():
            scale = 1 + Symbol(LOAD_NOISE) * Symbol("noise") if is_noisy else sympy.S.One
            self._add_currents(_VOLTAGE.times(scale / squared), bindings)
        self.noises += [f"load_{bus}" for bus in demand if bus in noisy]

    def add_machines(self, machines: Iterable[Machine], angle_unit: float = 1.0) -> None:
        """`delta_3` and `speed_3`, the rotor's angle and its speed less 1, can be measured."""
        copies: defaultdict[tuple[tuple[str, ...], frozenset[str]], list[Binding]] = defaultdict(list)
        for machine in machines:
            machine.check()
            models = [device.model for device in machine.devices.values()]
            zeros = {name for model in models for name in model.marked("?") if machine.values[name] == 0}
            zeros |= {name for model in models for name in model.lacks}
            kind = tuple(device.name for device in machine.devices.values()), frozenset(zeros)
            measured = {"angle_out": f"delta_{machine.label}", "speed_out": f"speed_{machine.label}"}
            copies[kind].append(self._at_rest(machine, _declared(*kind)[0]) | measured | {"unit": angle_unit})
            self._outputs += measured.values()
            self._currents[machine.label] = Phasor(*(_declared(*kind)[1][k] for k in ("vr", "vi"))), copies[kind][-1]
        outputs = {"angle_out": Symbol("unit") * Symbol("delta"), "speed_out": Symbol("speed")}
        self._parts += [Part(_declared(*kind)[1], outputs, bindings) for kind, bindings in copies.items()]

    def add_meters(self, meters: Meters) -> None:
        """Frequency is the rate of an angle that follows the voltage's with a lag."""
        buses = [bus for bus in self._case.buses if bus > 0]
        for prefix, value in (("vm", _VOLTAGE.magnitude), ("va", sympy.atan2(_VOLTAGE.imag, _VOLTAGE.real))):
            units = meters.voltage if prefix == "vm" else dict.fromkeys(buses, meters.angle)
            copies: list[Binding] = [
                {**_at(bus), "out": f"{prefix}_{bus}", "scale": units.get(bus, 1.0)} for bus in buses
            ]
            self._parts.append(Part(outputs={"out": _SCALE * value}, copies=copies))
            self._outputs += [f"{prefix}_{bus}" for bus in buses]
        self._add_current_meters(meters.currents)
        if not meters.frequency_buses:
            return
        rate = -_VOLTAGE.to_rotor(Symbol("phase")).real / (_VOLTAGE.magnitude * meters.frequency_lag)
        frequency = meters.frequency * (1 + rate / self._case.radians_per_second)
        copies = [_at(bus) | {"phase": f"phase.{bus}", "out": f"f_{bus}"} for bus in meters.frequency_buses]
        self._parts.append(Part({"phase": rate}, {"out": frequency}, copies))
        self._given |= {f"phase.{bus}": cmath.phase(self._voltage(bus)) for bus in meters.frequency_buses}
        self.passive += [f"phase.{bus}" for bus in meters.frequency_buses]
        self._outputs += [f"f_{bus}" for bus in meters.frequency_buses]

    def _add_current_meters(self, meters: Mapping[str, Meter]) -> None:
        copies: defaultdict[tuple[str, Phasor], list[Binding]] = defaultdict(list)
        for name, meter in meters.items():
            current, binding = self._currents[meter.machine.label] if meter.machine else self._branch_current(meter)
            copies[meter.kind, current].append({"meter.on": 1.0, **binding, "meter": name, "meter.scale": meter.scale})
        for (kind, current), bindings in copies.items():
            # The switch stays outside, since a current of 0 has no angle and its magnitude no derivative.
            value = Symbol("meter.scale") * Symbol("meter.on") * reading(kind, _VOLTAGE, current)
            self._parts.append(Part(outputs={"meter": value}, copies=bindings))
        self._outputs += meters

    def _branch_current(self, meter: Meter) -> tuple[Phasor, Binding]:
        assert meter.branch
        far, own, mutual = branch_end(meter.branch, meter.bus)
        current = _VOLTAGE.times(Symbol("own_g"), Symbol("own_b")).plus(_FAR_VOLTAGE.times(_G, _B))
        binding = {"own_g": own.real, "own_b": own.imag, "meter.on": self._switches.get(meter.branch, 1.0)}
        return current, {**_entry(meter.bus, far, mutual), **binding}

    def _voltage(self, bus: int) -> complex:
        return complex(self._flow.voltages[self._case.position[bus]])

    def _add_currents(self, voltage: Phasor, copies: Sequence[Binding]) -> None:
        """Draw (g + jb) × voltage from each copy's bus."""
        if copies:
            self._parts.append(Part(dict(zip(("vr", "vi"), voltage.times(-_G, -_B), strict=True)), copies=copies))

    def _at_rest(self, machine: Machine, unit: Unit) -> dict[str, str | float]:
        """Start the unit's states, and give what its local names stand for.

        A constant that depends on a free parameter, such as a set point, becomes a state that never changes.
        """
        generator, case = machine.generator, self._case
        voltage, base = self._voltage(generator.bus), generator.mva / case.mva
        current = (self._flow.generation[generator] / base / voltage).conjugate()
        numbers = {
            **machine.values,
            **{"vr0": voltage.real, "vi0": voltage.imag, "ir0": current.real, "ii0": current.imag},
            **{"ZR": generator.impedance.real, "ZX": generator.impedance.imag, "base": base},
            **{"radians_per_second": case.radians_per_second, "step": self._step},
        }
        named = {name: full for name in machine.values if (full := f"{name}_{machine.label}") in self._symbolic}
        binding: dict[str, str | float] = {**numbers, **named, **_at(generator.bus)}
        values = {Symbol(name): sympy.Float(value) for name, value in numbers.items()}
        formulas = values | {Symbol(name): Symbol(full) for name, full in named.items()}
        varying = set(map(Symbol, named))
        for name, rest in unit.rest.items():
            symbol = Symbol(name)
            values[symbol] = formulas[symbol] = rest.xreplace(values).evalf()
            if not values[symbol].is_real:
                raise machine.devices["machine"].record.error(f"this unit has no state of rest ({name} is not finite)")
            if rest.free_symbols & varying:
                formulas[symbol] = rest.xreplace(formulas)
                varying.add(symbol)
            binding[name] = float(values[symbol])
            if name in unit.rates or symbol in varying:
                binding[name] = state = f"{name}.{machine.label}"
                self._given[state] = formulas[symbol] if symbol in varying else float(values[symbol])
                if name not in unit.rates:
                    self.passive.append(state)
        values |= {Symbol("vr"): values[Symbol("vr0")], Symbol("vi"): values[Symbol("vi0")]}
        for name, limited in unit.limited.items():
            binding |= self._room(machine, name, *(float(item.xreplace(values)) for item in limited))
        return binding

    def _room(self, machine: Machine, name: str, low: float, value: float, high: float) -> dict[str, float]:
        """How far a signal's limits must move for it to rest between them."""
        device = machine.devices["governor" if name == "valve" else "exciter"]
        if low >= high:
            raise device.record.error(f"{device.name} at bus {device.bus}: its lower limit is not below its upper")
        room = _ROOM * (high - low)
        below = low - value + room if value < low - _LIMIT_SLACK else 0.0
        above = value - high + room if value > high + _LIMIT_SLACK else 0.0
        if below or above:
            self.widened.append(
                f"{device.name} at bus {device.bus} (line {device.record.line}) rests at {value:.4g}, "
                f"outside {low:.4g} to {high:.4g}"
            )
        return {f"{name}_below": below, f"{name}_above": above}


@cache
def _declared(names: tuple[str, ...], zeros: frozenset[str]) -> tuple[Unit, dict[str, Expression]]:
    """A kind of unit, and its terms of the equations."""
    unit = Unit(zeros)
    signals = {MODELS[name].role: MODELS[name].declare(unit) for name in names}
    links = {unit.field: signals.get("exciter", unit.field0), unit.torque: signals.get("governor", unit.torque0)}
    current = signals["machine"].times(unit.base)
    rates = {name: rate.xreplace(links) for name, rate in unit.rates.items()}
    return unit, rates | {"vr": current.real, "vi": current.imag}


def _at(bus: int) -> dict[str, str | float]:
    return {"vr": f"vr.{bus}", "vi": f"vi.{bus}"}


def _entry(bus: int, far: int, admittance: complex) -> dict[str, str | float]:
    return _at(bus) | {"far_vr": f"vr.{far}", "far_vi": f"vi.{far}", "g": admittance.real, "b": admittance.imag}
