"""A case at its power flow, and the dynamic model of it under some events."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from parinv.base.errors import InputError
from parinv.dynamics import Process
from parinv.grid.assembly import LOAD_NOISE, Assembly, Meters
from parinv.grid.dyr import read_dyr
from parinv.grid.events import Events
from parinv.grid.machines import left_out, listed, machines_of, refuse_unsupported, strays
from parinv.grid.parameters import Parameters
from parinv.grid.power_flow import solve_power_flow
from parinv.grid.raw import read_raw
from parinv.grid.settings import GridSettings, PmuFit
from parinv.report.findings import some
from parinv.series.model import DynamicModel
from parinv.storage.results import Result


class PowerSystem:
    """Its `remarks` tell what of the files was left out or changed."""

    def __init__(self, settings: GridSettings) -> None:
        self.settings, self.remarks = settings, Result()
        ignore = {name.strip().upper() for name in settings.ignore}
        self.case, self.dynamics = read_raw(settings.raw, settings.frequency), read_dyr(settings.dyr, ignore)
        refuse_unsupported([*self.case.unsupported, *self.dynamics.unsupported], ignore)
        self.machines, self._netted = machines_of(self.case, self.dynamics)
        netted = _generators([(generator.bus, generator.id) for generator in self._netted])
        if netted and settings.unmodelled == "refuse":
            raise InputError(
                f"{settings.dyr}: these generators are in service but have no machine model: {netted}. "
                'To take them as negative loads, write model.unmodelled = "load"'
            )
        if all(machine.is_infinite for machine in self.machines):
            raise InputError(f"{settings.dyr}: no machine in service has any inertia, so nothing can move")
        self.flow = solve_power_flow(self.case, settings.reactive_limits)
        self._note_files(ignore)
        self.remarks.note("grid.netted", generators=netted)
        self.remarks.note("grid.overloaded", buses=self.flow.overloaded)
        self.remarks.note("grid.beyond_limits", buses=self.flow.beyond_limits)

    def assembled(
        self, fit: PmuFit, parameters: Parameters, quantities: Sequence[str], meters: Meters
    ) -> tuple[DynamicModel, Assembly]:
        settings, starts, constant_power = self.settings, parameters.starts, self.settings.loads == "power"
        constants = {name: starts[name] for name in (LOAD_NOISE, *parameters.truth) if name not in parameters.free}
        assembly = Assembly(self.case, self.flow, settings.dt, list(parameters.free), constants)
        events = Events(fit.events, self.case, self.machines)
        assembly.add_network(events.switched, events.faults)
        assembly.add_steps(events.loads, constant_power, events.controls)
        demand = {bus: complex(power) for bus, power in zip(self.case.buses, self.flow.demand, strict=True) if power}
        assembly.add_loads(demand, constant_power, self._noisy(fit, parameters, demand) if starts[LOAD_NOISE] else ())
        netted: defaultdict[int, complex] = defaultdict(complex)
        for generator in self._netted:
            netted[generator.bus] -= self.flow.generation[generator]
        assembly.add_loads(netted, constant_power)
        assembly.add_machines([machine.with_values(starts) for machine in self.machines], meters.angle)
        assembly.add_meters(meters)
        model = DynamicModel(
            *assembly.system(),
            settings.dt,
            settings.scheme,
            parameters.free,
            quantities,
            processes=dict.fromkeys(assembly.noises, Process(fit.forcing.length, "ornstein-uhlenbeck")),
            schedules=events.schedules,
            default_scheme="trapezoid",
        )
        return model, assembly

    def _noisy(self, fit: PmuFit, parameters: Parameters, demand: Mapping[int, complex]) -> set[int]:
        buses = set(fit.forcing.buses or demand)
        if idle := buses - set(demand):
            raise InputError(f"forcing.buses: there is no load in service at bus {min(idle)}")
        if not buses and LOAD_NOISE in parameters.free:
            raise InputError(f"{self.case.path}: there is no load whose fluctuations could move the machines")
        return buses

    def _note_files(self, ignore: set[str]) -> None:
        case, dynamics, note = self.case, self.dynamics, self.remarks.note
        ignored = [*case.unsupported, *dynamics.unsupported]
        if case.hertz_is_assumed:
            note("grid.assumed_frequency", raw=case.path.name, hertz=case.hertz)
        note("grid.ignored", records=listed(ignored))
        note("grid.absent", names=sorted(ignore - {record.model for record in ignored}))
        skipped = [f"{e.name} of '{e.id}' at bus {e.bus} (line {e.record.line})" for e in strays(case, dynamics)]
        note("grid.strays", raw=case.path.name, dyr=dynamics.path.name, records=skipped)
        note("grid.left_out", dyr=dynamics.path.name, values=left_out(self.machines))
        note("grid.at_load_buses", generators=_generators(case.at_load_buses))


def _generators(keys: Sequence[tuple[int, str]]) -> str:
    return some([f"'{identifier}' at bus {bus}" for bus, identifier in keys])
