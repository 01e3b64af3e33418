"""What happens to a grid during a record, as held inputs that switch parts of its equations."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from parinv.base.errors import InputError
from parinv.data.records import Records
from parinv.grid.case import Branch, RawCase
from parinv.grid.machines import Machine
from parinv.grid.set_points import IN_SERVICE, require_set_point
from parinv.grid.settings import Event
from parinv.report.findings import some


class Events:
    """Its tables go by the name of the held input that switches each."""

    def __init__(self, events: Sequence[Event], case: RawCase, machines: Sequence[Machine]) -> None:
        self.switched: dict[str, list[Branch]] = {}
        self.faults: dict[str, tuple[int, complex]] = {}
        self.loads: dict[str, tuple[int, complex]] = {}
        self.controls: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """By a machine's label, the input that stands for each of `set_points.controlled`'s symbols."""
        self.schedules: dict[str, Records] = {}
        trips, steps = defaultdict(list), defaultdict(list)
        for number, event in enumerate(events, 1):
            where = f"events[{number}]"
            if event.trip:
                trips[_tripped(event, case, where)].append(event)
            elif event.trip_generator is not None:
                machine = _machine(event.trip_generator, machines, f"{where}.trip_generator")
                steps[machine.label, IN_SERVICE].append((event, 1.0))
            elif event.generator is not None:
                machine = _machine(event.generator, machines, f"{where}.generator")
                for role, key in (("exciter", "voltage_step"), ("governor", "power_step")):
                    if size := getattr(event, key):
                        require_set_point(machine, role, f"{where}.{key}")
                        steps[machine.label, f"{role} step"].append((event, size))
            else:
                self._add_at_bus(event, number, case)
        for number, (branch, openings) in enumerate(trips.items(), 1):
            self.switched[f"branch {number}"] = [branch]
            self._schedule(f"branch {number}", [(event, 1.0) for event in openings], opens=True)
        for (label, symbol), sized in steps.items():
            self.controls[label][symbol] = name = f"{symbol} of {label}"
            self._schedule(name, sized, opens=symbol == IN_SERVICE)

    def _add_at_bus(self, event: Event, number: int, case: RawCase) -> None:
        key, bus = ("fault", event.fault) if event.fault else ("load", event.load)
        if bus is None or bus not in case.buses:
            raise InputError(f"events[{number}].{key}: {case.path.name} has no bus {bus} in service")
        if event.fault:
            self.faults[f"fault {number}"] = bus, 1 / complex(*event.impedance)
        else:
            self.loads[f"load {number}"] = bus, complex(event.mw, event.mvar) / case.mva
        self._schedule(f"{key} {number}", [(event, 1.0)])

    def _schedule(self, name: str, sized: Sequence[tuple[Event, float]], opens: bool = False) -> None:
        """The sum of the sizes of the events that last; or for a switch that they open, whether none does."""
        times = np.unique([0.0, *(time for event, _ in sized for time in (event.at, event.until) if time)])
        total = np.sum([size * ((e.at <= times) & (times < (e.until or np.inf))) for e, size in sized], axis=0)
        self.schedules[name] = Records("events", times, {name: (np.where(total, 0.0, 1.0) if opens else total)[None]})


def _machine(label: int | str, machines: Sequence[Machine], where: str) -> Machine:
    for machine in machines:
        if machine.label == str(label).strip().upper():
            return machine
    near = [each for each in machines if str(each.generator.bus) == str(label).partition("_")[0]] or machines
    names = some(f'"{each.label}"' for each in near)
    raise InputError(f"{where}: no machine in service with a model is called {label}; there are {names}")


def _tripped(event: Event, case: RawCase, where: str) -> Branch:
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
