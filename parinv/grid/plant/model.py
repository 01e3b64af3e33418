"""One plant's equations under a given voltage, for many sets of values at once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import sympy
from sympy import Symbol

from parinv.base.chain import Array
from parinv.base.errors import InputError, SolveError
from parinv.dynamics import Integrator, Kernels, Part, Paths, System, Timeline
from parinv.grid.case import Generator, Phasors
from parinv.grid.devices import ROLES
from parinv.grid.dyr import Device, Dynamics, read_dyr
from parinv.grid.kinds import declared, kind_of
from parinv.grid.machines import Machine, refuse_unsupported
from parinv.grid.plant.settings import PlantSettings
from parinv.grid.rest import Resting, resting_at
from parinv.grid.set_points import SET_POINTS, controlled
from parinv.grid.unit import Phasor
from parinv.report.findings import some

STEP_UP, SOURCE = "step_up.reactance", "impedance.reactance"
"""The names of the values that are the job's rather than the DYR file's."""
_DRIVE = ("pmu.magnitude", "pmu.angle")


def read_plant(settings: PlantSettings) -> tuple[Dynamics, Machine]:
    """The file may be a whole system's. Only this plant's records need to be supported."""
    ignore = {name.strip().upper() for name in settings.ignore}
    dynamics = read_dyr(settings.dyr, ignore)
    places = {record.line: _place(dynamics.lines[record.line - 1]) for record in dynamics.unsupported}
    plants = dict.fromkeys((str(device.bus), device.id) for device in dynamics.devices)
    wanted = settings.bus and str(settings.bus), None if settings.id is None else str(settings.id).strip().upper()
    chosen = [key for key in plants if all(want in (None, part) for want, part in zip(wanted, key, strict=True))]
    keys = chosen or [key for key in places.values() if wanted[0] in (None, key[0])]
    if len(chosen) <= 1:
        refuse_unsupported([record for record in dynamics.unsupported if places[record.line] in keys], ignore)
    if len(chosen) != 1:
        listed = some(f"'{identifier}' at bus {bus}" for bus, identifier in chosen or plants)
        raise InputError(f"{settings.dyr}: model.bus and model.id must name one of its machines: {listed or 'none'}")
    devices: dict[str, Device] = {}
    for device in (each for each in dynamics.devices if (str(each.bus), each.id) == chosen[0]):
        if earlier := devices.get(role := device.model.role):
            raise device.record.error(f"this generator has its {role} already, on line {earlier.record.line}")
        devices[role] = device
    if not (first := devices.get("machine")):
        raise InputError(f"{settings.dyr}: '{chosen[0][1]}' at bus {chosen[0][0]} has controls but no machine model")
    if first.name == "GENCLS" and not settings.impedance[1]:
        raise InputError("model.impedance: GENCLS needs the source impedance [ZR, ZX] of the RAW file")
    # Of all that a RAW file tells, only the rating and the impedance count.
    generator = Generator(
        first.bus, first.id, 0j, (0.0, 0.0), 1.0, first.bus, 1.0, settings.mva, complex(*settings.impedance), 0
    )
    machine = Machine(str(first.bus), generator, {role: devices[role] for role in ROLES if role in devices})
    if machine.is_infinite:
        raise first.record.error("with H = 0 this machine is an infinite bus, which no voltage can drive")
    machine.check()
    return dynamics, machine


def _place(line: str) -> tuple[str, str]:
    """The bus and the identifier on a record's first line. A user-written model has them in the same places."""
    words = line.replace(",", " ").replace("'", " ").replace('"', " ").upper().split()
    return words[0], words[2] if len(words) > 2 else "1"


class PlantModel:
    """Every parameter and set point is an argument of its compiled code, which so serves any plant of its kind."""

    def __init__(self, machine: Machine, settings: PlantSettings) -> None:
        self.machine, self._settings, self._kind = machine, settings, kind_of(machine)
        self.values = machine.values | {STEP_UP: settings.step_up[1], SOURCE: settings.impedance[1]}
        self._integrator: Integrator | None = None

    def powers(
        self,
        values: Sequence[Mapping[str, float]],
        start: tuple[Phasors, Phasors],
        timeline: Timeline,
        voltage: tuple[Array, Array],
        steps: Mapping[str, Array],
    ) -> Array:
        """P and Q at the PMU as (path, sample, 2), with a path for each set of `values`.

        Each rests at the PMU's voltage and power in `start`, and is driven by a magnitude and an angle at all times.
        """
        try:
            numbers = self.at_rest(values, start).values
        except InputError as error:
            raise SolveError(str(error)) from None
        system = self._system
        initial, parameters = (np.transpose([numbers[k] for k in ks]) for ks in (system.unknowns, system.parameters))
        series = dict(zip(_DRIVE, voltage, strict=True))
        series |= {name: steps.get(name, np.zeros(len(timeline.times))) for name in system.held}
        if not self._integrator:
            typical = np.concatenate([initial[0], parameters[0], [1.0], np.zeros(len(system.series))])
            self._integrator = Integrator(Kernels(system), "trapezoid", typical)
        return self._integrator.run(Paths(timeline, initial, parameters, series, noun="play-in")).outputs

    def at_rest(self, values: Sequence[Mapping[str, float]], start: tuple[Phasors, Phasors]) -> Resting:
        settings, (voltages, powers) = self._settings, start
        reactances, currents = np.array([each[STEP_UP] for each in values]), np.conj(powers / voltages)
        shared = {
            "base": 1.0,
            "radians_per_second": 2 * np.pi * settings.frequency,
            "step": settings.dt,
            "step_up.resistance": settings.step_up[0],
            STEP_UP: reactances,
        }
        terminals = voltages + (settings.step_up[0] + 1j * reactances) * currents
        return resting_at([self.with_values(each) for each in values], terminals, currents, shared)

    def with_values(self, values: Mapping[str, float]) -> Machine:
        machine = self.machine.with_values({f"{name}_{self.machine.label}": value for name, value in values.items()})
        impedance = complex(self._settings.impedance[0], values[SOURCE])
        return replace(machine, generator=replace(machine.generator, impedance=impedance))

    @cached_property
    def _system(self) -> System:
        unit = declared(self._kind)[0]
        held = [f"{role} step" for role, name in SET_POINTS.items() if name in unit.rest]
        terms = controlled(declared(self._kind)[1], held)
        current, (magnitude, angle) = Phasor(terms["vr"], terms["vi"]), map(Symbol, _DRIVE)
        measured = Phasor(magnitude * sympy.cos(angle), magnitude * sympy.sin(angle))
        terminal = measured.plus(current.times(Symbol("step_up.resistance"), Symbol(STEP_UP)))
        equations = terms | {"vr": terminal.real - Symbol("vr"), "vi": terminal.imag - Symbol("vi")}
        used = {symbol.name for symbol in sympy.Tuple(*equations.values()).free_symbols}
        parameters = sorted(used - {*equations, *_DRIVE, *held})
        part = Part(equations, dict(zip("pq", measured.power(current), strict=True)))
        return System([part], list(unit.rates), ["vr", "vi"], parameters, _DRIVE, held, ["p", "q"])
