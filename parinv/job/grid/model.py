"""From a grid job and its files to a `Problem`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from parinv.base.errors import InputError
from parinv.data.records import Records
from parinv.dynamics import Process
from parinv.grid import LOAD_NOISE, Assembly, Case, Dynamics, Meters, machines_of, read_dyr, read_raw, solve_power_flow
from parinv.grid.case import Branch
from parinv.grid.machines import listed, refuse_unsupported, strays
from parinv.job.equations.problem import Problem
from parinv.job.grid.parameters import Parameters
from parinv.job.grid.schema import Event, GridJob

_LISTED = 12


class Grid:
    """A job's case at its power flow. `findings` tell what of the files was left out or changed."""

    def __init__(self, job: GridJob) -> None:
        self._job, model = job, job.model
        ignore = {name.strip().upper() for name in model.ignore}
        self.case, self.dynamics = read_raw(model.raw, model.frequency), read_dyr(model.dyr, ignore)
        refuse_unsupported([*self.case.unsupported, *self.dynamics.unsupported], ignore)
        self.machines, self._netted = machines_of(self.case, self.dynamics)
        netted = _generators([(generator.bus, generator.id) for generator in self._netted])
        if netted and model.unmodelled == "refuse":
            raise InputError(
                f"{model.dyr}: these generators are in service but have no machine model: {netted}. "
                'To take them as negative loads, write model.unmodelled = "load"'
            )
        if all(machine.is_infinite for machine in self.machines):
            raise InputError(f"{model.dyr}: no machine in service has any inertia, so nothing can move")
        self.parameters = Parameters.of(job, self.machines)
        self.flow = solve_power_flow(self.case, model.reactive_limits)
        self.passive: Sequence[str] = ()
        """The states that add no mode to the grid's."""
        self.findings = _file_findings(self.case, self.dynamics, ignore)
        if netted:
            self.findings.append(f"These generators are negative loads, with no inertia and no controls: {netted}.")
        if self.flow.beyond_limits:
            self.findings.append(
                f"To hold their voltages, the plants at bus {some(self.flow.beyond_limits)} pass their reactive "
                "limits; model.reactive_limits = true keeps them within."
            )

    def problem(self, quantities: Sequence[str], meters: Meters, records: Records | None) -> Problem:
        job, parameters, starts = self._job, self.parameters, self.parameters.starts
        constants = {name: starts[name] for name in (LOAD_NOISE, *parameters.truth) if name not in parameters.free}
        assembly = Assembly(self.case, self.flow, job.model.dt, list(parameters.free), constants)
        events = _Events.of(job.events, self.case)
        assembly.add_network(events.switched, events.faults)
        demand = {bus: complex(power) for bus, power in zip(self.case.buses, self.flow.demand, strict=True) if power}
        assembly.add_loads(demand, job.model.loads == "power", self._noisy(demand) if starts[LOAD_NOISE] else ())
        netted: defaultdict[int, complex] = defaultdict(complex)
        for generator in self._netted:
            netted[generator.bus] -= self.flow.generation[generator]
        assembly.add_loads(netted, job.model.loads == "power")
        assembly.add_machines([machine.with_values(starts) for machine in self.machines], meters.angle)
        assembly.add_meters(meters)
        self.passive = assembly.passive
        if assembly.widened:
            self.findings.append(f"These limits were widened to admit the power flow: {some(assembly.widened, '; ')}.")
        return Problem(
            *assembly.system(),
            job.model.dt,
            job.model.scheme,
            parameters.free,
            quantities,
            processes=dict.fromkeys(assembly.noises, Process(job.forcing.length, "ornstein-uhlenbeck")),
            schedules=events.schedules,
            records=records,
        )

    def _noisy(self, demand: Mapping[int, complex]) -> set[int]:
        buses = set(self._job.forcing.buses or demand)
        for bus in buses - set(demand):
            raise InputError(f"forcing.buses: there is no load in service at bus {bus}")
        if not buses and LOAD_NOISE in self.parameters.free:
            raise InputError(f"{self.case.path}: there is no load whose fluctuations could move the machines")
        return buses


def _file_findings(case: Case, dynamics: Dynamics, ignore: set[str]) -> list[str]:
    findings, ignored = [], [*case.unsupported, *dynamics.unsupported]
    if case.hertz_is_assumed:
        findings.append(
            f"{case.path.name} states no nominal frequency, so it is taken as {case.hertz:g} Hz. "
            "Every inertia depends on it: for another, give model.frequency."
        )
    if ignored:
        findings.append(f"These records were ignored: {listed(ignored)}.")
    if absent := sorted(ignore - {record.model for record in ignored}):
        findings.append(f"model.ignore names {some(absent)}, which neither file has.")
    if skipped := strays(case, dynamics):
        records = some([f"{each.name} of '{each.id}' at bus {each.bus} (line {each.record.line})" for each in skipped])
        findings.append(f"{case.path.name} has no generator for these records of {dynamics.path.name}: {records}.")
    if case.at_load_buses:
        findings.append(
            f"These generators are at a bus of type 1, and so out of service: {_generators(case.at_load_buses)}. "
            "To have them run, give their buses type 2."
        )
    return findings


def _generators(keys: Sequence[tuple[int, str]]) -> str:
    return some([f"'{identifier}' at bus {bus}" for bus, identifier in keys])


@dataclass(frozen=True)
class _Events:
    """By the name of the held input that switches each."""

    switched: dict[str, list[Branch]]
    faults: dict[str, tuple[int, complex]]
    schedules: dict[str, Records]

    @classmethod
    def of(cls, events: Sequence[Event], case: Case) -> "_Events":
        found, trips = cls({}, {}, {}), defaultdict(list)
        for number, event in enumerate(events, 1):
            if event.trip:
                trips[_tripped(event, case, f"events[{number}]")].append(event)
            elif event.fault in case.buses:
                found.faults[f"fault {number}"] = event.fault, 1 / complex(*event.impedance)
                found._schedule(f"fault {number}", [event], during=1.0)
            else:
                raise InputError(f"events[{number}].fault: {case.path.name} has no bus {event.fault} in service")
        for number, (branch, openings) in enumerate(trips.items(), 1):
            found.switched[f"branch {number}"] = [branch]
            found._schedule(f"branch {number}", openings, during=0.0)
        return found

    def _schedule(self, name: str, events: Sequence[Event], during: float) -> None:
        times = np.unique([0.0, *(time for event in events for time in (event.at, event.until) if time)])
        active = np.any([(event.at <= times) & (times < (event.until or np.inf)) for event in events], axis=0)
        self.schedules[name] = Records("events", times, {name: np.where(active, during, 1 - during)[None]})


def _tripped(event: Event, case: Case, where: str) -> Branch:
    assert event.trip
    joining = [branch for branch in case.branches if set(branch.buses) == set(event.trip)]
    between = f"between bus {event.trip[0]} and bus {event.trip[1]}"
    if not joining:
        raise InputError(f"{where}.trip: there is no line or two-winding transformer in service {between}")
    chosen = [each for each in joining if event.circuit is None or each.circuit == str(event.circuit).strip().upper()]
    if len(chosen) != 1:
        circuits = ", ".join(f'"{branch.circuit}"' for branch in joining)
        raise InputError(f"{where}.circuit must name one of the circuits {between}: {circuits}")
    return chosen[0]


def some(items: Sequence[object], separator: str = ", ") -> str:
    more = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return separator.join(map(str, items[:_LISTED])) + more
