"""From a plant's DYR records and the records of its PMU to a problem."""

from functools import partial
from os import PathLike
from typing import Any

from parinv.base.errors import InputError
from parinv.grid.machines import Machine
from parinv.grid.plant import outputs
from parinv.grid.plant.drive import VoltageDrive
from parinv.grid.plant.misfit import PowerMisfit
from parinv.grid.plant.model import PlantModel, read_plant
from parinv.grid.plant.physics import PlayIn
from parinv.grid.plant.reading import PlantReader, Stretch
from parinv.grid.plant.settings import PlantEvent, PlantFit, PlantSettings
from parinv.grid.plant.unknowns import PlantUnknowns
from parinv.grid.set_points import require_set_point
from parinv.problem.definition import Problem, Term


class Plant:
    """One plant, from its DYR records. The `keys` are those of a job's [model], as `mva=400`.

        problem = Plant("plant.dyr", mva=400).problem("pmu.csv", parameters={"H": {}, "KA": {}})
        fit(problem).tables["plant"]

    The recorded voltage drives its model, so no network is needed, and the recorded powers judge it.
    """

    def __init__(self, dyr: str | PathLike[str], **keys: Any) -> None:
        self.settings = PlantSettings(dyr=dyr, **keys)
        self.dynamics, self.machine = read_plant(self.settings)

    def problem(self, records: Any = None, **keys: Any) -> Problem:
        """The `records` are a file, a data frame or `Records`, with the columns `vm`, `va`, `p` and `q` or the like.

        The `keys` are a plant job's other tables: `parameters`, `events`, `observations`, `uncertainty`, `optimiser`
        and `truth`.
        """
        fit, settings = PlantFit(**keys), self.settings
        as_filed = PlantModel(self.machine, settings)
        unknowns = PlantUnknowns.of(fit, as_filed)
        model = PlantModel(as_filed.with_values(unknowns.known), settings)
        reader = PlantReader(fit.observations, settings, self.machine)
        stretches = _stretches(reader, fit, self.machine, fit.observations.file if records is None else records)
        drives = [VoltageDrive(f"event_{number}", each, settings.dt) for number, each in enumerate(stretches, 1)]
        scalars = {**unknowns.asked, **unknowns.guesses}
        scalars |= {name: scalar for drive in drives for name, scalar in drive.unknowns.items()}
        ignored = sorted({record.model for record in self.dynamics.unsupported} & {*map(str.upper, settings.ignore)})
        reader.remarks.note(
            "plant.models",
            machine=self.machine.generator.id,
            bus=self.machine.generator.bus,
            models=[device.name for device in self.machine.devices.values()],
            ignored=ignored,
        )
        return Problem(
            unknowns.asked,
            [Term(PlayIn(settings, unknowns, PowerMisfit(model, drives, scalars, unknowns.known)))],
            truth=unknowns.truth or None,
            optimiser=fit.optimiser,
            outputs=[partial(outputs.add_all, self.dynamics, self.machine, unknowns, reader.remarks)],
        )


def _stretches(reader: PlantReader, fit: PlantFit, machine: Machine, records: Any) -> list[Stretch]:
    found = []
    for number, event in enumerate(fit.events or [PlantEvent()], 1):
        where = f"events[{number}]" if fit.events else "observations.file"
        if event.file is None and records is None:
            raise InputError("a play-in needs a PMU's records: give observations.file, or a file for each event")
        for role, key in (("exciter", "voltage_step"), ("governor", "power_step")):
            if getattr(event, key):
                require_set_point(machine, role, f"{where}.{key}")
        found += reader.stretches(event.file or records, event, where)
    return found
