"""A job's wells, placed on its mesh."""

import numpy as np

from parinv.errors import InputError
from parinv.job.field.profiles import show
from parinv.job.field.schema import FieldJob
from parinv.job.field.wells import Wells, read_wells
from parinv.job.run import Run
from parinv.pde.domain import Domain
from parinv.pde.sensors import inside

_DEFAULT_SENSORS = 300


def observed_wells(job: FieldJob, domain: Domain, run: Run) -> Wells:
    given = job.observations
    if given.file:
        wells = require_inside(domain, read_wells(given.file, given.columns, domain.dimension))
        if wells.surveys and given.columns.head is None:
            shown = wells.surveys if len(wells.surveys) < 9 else [*wells.surveys[:4], "…", *wells.surveys[-3:]]
            run.progress.say(f"The surveys in {given.file.name} are: {', '.join(shown)}.")
        return wells
    count = given.sensors or _DEFAULT_SENSORS
    generator, points = run.stream("sensors").generator(), np.empty((0, domain.dimension))
    for _ in range(20):
        trials = domain.lower + domain.size * generator.uniform(0.1, 0.9, (2 * count + 100, domain.dimension))
        points = np.vstack([points, trials[inside(domain, trials)]])
        if len(points) >= count:
            return Wells.at(points[:count])
    raise InputError("observations.sensors: the mesh fills too little of its bounding box; give wells in a file")


def further_wells(job: FieldJob, domain: Domain, observed: Wells) -> Wells | None:
    path, columns = job.predictions.file, job.observations.columns
    if not path:
        return None
    return require_inside(domain, read_wells(path, columns, domain.dimension, only=observed.surveys))


def require_inside(domain: Domain, wells: Wells, noun: str = "well") -> Wells:
    outside = np.flatnonzero(~inside(domain, wells.points))
    if len(outside):
        first, others = outside[0], f" (and so are {len(outside) - 1} more)" * (len(outside) > 1)
        raise InputError(
            f"{wells.places[first]}: {noun} {wells.names[first]} at {show(wells.points[first])} is outside the "
            f"mesh{others}, which spans {show(domain.lower)} to {show(domain.upper)}"
        )
    return wells
