"""From a solved case and its machines to a system of equations at rest.

The algebraic variables are the real and imaginary parts of each bus's voltage, and their equations sum the currents
into the bus. Each kind of unit, load and meter is one `Part`, however many there are.
"""

import cmath
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import sympy
from sympy import Symbol

from parinv.dynamics import Part, Start, System
from parinv.dynamics.system import Binding, Expression
from parinv.grid.case import Branch, RawCase
from parinv.grid.kinds import Kind, declared, kind_of, parts_of
from parinv.grid.machines import Machine
from parinv.grid.meters import Meter, branch_end, reading
from parinv.grid.power_flow import PowerFlow
from parinv.grid.rest import resting
from parinv.grid.set_points import IN_SERVICE, controlled
from parinv.grid.unit import Phasor, Unit, larger, substituted

LOAD_NOISE = "load_noise"
_LOW_VOLTAGE = 0.7
"""Below it a constant-power load becomes an impedance, or a fault would have no solution."""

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
        self._controls: Mapping[str, Mapping[str, str]] = {}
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

    def add_steps(
        self, loads: Mapping[str, tuple[int, complex]], constant_power: bool, controls: Mapping[str, Mapping[str, str]]
    ) -> None:
        """Held inputs that switch further loads on, and those that act on the machines that are added later."""
        copies: list[Binding] = []
        for name, (bus, power) in loads.items():
            rest = abs(self._voltage(bus)) ** 2
            entry = _entry(bus, bus, power.conjugate() / (1 if constant_power else rest))
            copies.append(entry | {"scale": name, "floor": min(_LOW_VOLTAGE**2, rest / 2)})
        squared = larger(_VOLTAGE.real**2 + _VOLTAGE.imag**2, Symbol("floor")) if constant_power else 1
        self._add_currents(_VOLTAGE.times(_SCALE / squared), copies)
        self._controls = controls
        self._held += [*loads, *(name for inputs in controls.values() for name in inputs.values())]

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

    def add_reactive_noise(self, demand: Mapping[int, complex], constant_power: bool, size: float) -> None:
        """Each of these loads also draws a reactive power of `size` × `LOAD_NOISE` × its apparent power × an input."""
        copies: list[Binding] = []
        for bus, power in demand.items():
            admittance = -1j * size * abs(power) / (1 if constant_power else abs(self._voltage(bus)) ** 2)
            copies.append(_entry(bus, bus, admittance) | {"noise": f"reactive_{bus}"})
        squared = larger(_VOLTAGE.real**2 + _VOLTAGE.imag**2, _LOW_VOLTAGE**2) if constant_power else 1
        self._add_currents(_VOLTAGE.times(Symbol(LOAD_NOISE) * Symbol("noise") / squared), copies)
        self.noises += [f"reactive_{bus}" for bus in demand]

    def add_machines(self, machines: Iterable[Machine], angle_unit: float = 1.0) -> None:
        """`delta_3` and `speed_3`, the rotor's angle and its speed less 1, can be measured."""
        kinds: defaultdict[Kind, list[Machine]] = defaultdict(list)
        for machine in (machines := list(machines)):
            machine.check()
            kinds[kind_of(machine)].append(machine)
        numbers: dict[str, dict[str, float]] = {}
        for alike in kinds.values():
            values, widened = resting(alike, self._case, self._flow, self._step)
            numbers |= {each.label: {k: float(v[row]) for k, v in values.items()} for row, each in enumerate(alike)}
            self.widened += widened
        copies: defaultdict[Kind, list[Binding]] = defaultdict(list)
        rotors: list[Binding] = []
        for machine in machines:
            kind = kind_of(machine)
            binding = self._at_rest(machine, declared(kind)[0], numbers[machine.label])
            if inputs := self._controls.get(machine.label):
                binding |= {**inputs, "meter.on": inputs.get(IN_SERVICE, 1.0)}
                self._parts.append(Part(controlled(declared(kind)[1], inputs), copies=[binding]))
            else:
                copies[kind].append(binding)
            self._currents[machine.label] = Phasor(declared(kind)[1]["vr"], declared(kind)[1]["vi"]), binding
            if machine.has_rotor:
                measured = {"angle_out": f"delta_{machine.label}", "speed_out": f"speed_{machine.label}"}
                rotors.append({"delta": binding["delta"], "speed": binding["speed"], **measured})
                self._outputs += measured.values()
        self._parts += parts_of(copies)
        outputs = {"angle_out": Symbol("unit") * Symbol("delta"), "speed_out": Symbol("speed")}
        self._parts.append(Part(outputs=outputs, copies=[{**rotor, "unit": angle_unit} for rotor in rotors]))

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
        rate = frequency_rate(meters.frequency_lag)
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

    def _at_rest(self, machine: Machine, unit: Unit, numbers: Mapping[str, float]) -> dict[str, str | float]:
        """Start the unit's states, and give what its local names stand for.

        A constant that depends on a free parameter, such as a set point, becomes a state that never changes.
        """
        named = {name: full for name in machine.names if (full := f"{name}_{machine.label}") in self._symbolic}
        binding: dict[str, str | float] = {**numbers, **named, **_at(machine.generator.bus)}
        formulas = {Symbol(name): Symbol(full) for name, full in named.items()}
        for name, rest in unit.rest.items():
            varies = bool(formulas) and not formulas.keys().isdisjoint(used := rest.free_symbols)
            if varies:
                meanings = {each: formulas.get(each, sympy.Float(numbers[each.name])) for each in used}
                formulas[Symbol(name)] = substituted(rest, meanings)
            if varies or name in unit.rates:
                binding[name] = state = f"{name}.{machine.label}"
                self._given[state] = formulas[Symbol(name)] if varies else numbers[name]
                if name not in unit.rates:
                    self.passive.append(state)
        return binding


def frequency_rate(lag: Expression) -> Expression:
    return -_VOLTAGE.to_rotor(Symbol("phase")).real / (_VOLTAGE.magnitude * lag)


def _at(bus: int) -> dict[str, str | float]:
    return {"vr": f"vr.{bus}", "vi": f"vi.{bus}"}


def _entry(bus: int, far: int, admittance: complex) -> dict[str, str | float]:
    return _at(bus) | {"far_vr": f"vr.{far}", "far_vi": f"vi.{far}", "g": admittance.real, "b": admittance.imag}
