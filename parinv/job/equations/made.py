"""The command `simulate`: records made from the truth, on steps that are short enough for them."""

from collections.abc import Callable

import numpy as np

from parinv.base.chain import Array
from parinv.base.parallel import together
from parinv.data.records import Records
from parinv.dynamics import Ensemble, Timeline
from parinv.dynamics.halving import Shift, forced_as_if_halved
from parinv.job.equations.gaps import gap_findings
from parinv.job.equations.pictures import time_axis
from parinv.job.equations.records_schema import ObservationsSection
from parinv.job.equations.setup import Setup
from parinv.job.equations.steps import Steps, refined
from parinv.storage.results import Result

_PATH_FLOOR, _RANDOM_FLOOR = 1e-5, 1e-2
"""As shares of a quantity's spread. Random paths need only have the right statistics, and converge slowly."""
_ROUNDING = 1e-12
_FEW_PATHS = 8


def simulated(setup: Setup) -> Result:
    steps = steps_for_records(setup, _true_paths, len(setup.repeated().labels))
    timeline = steps.setup.batches(setup.given, ObservationsSection()).timeline
    return result_of_made(steps.setup.made_records(), steps, [timeline])


def steps_for_records(setup: Setup, paths_on: Callable[[Setup], tuple[Array, Array]], batches: int) -> Steps:
    """Steps whose error the noise of so many `batches` would hide, or else is a small share of the paths' spread.

    `paths_on` gives a few paths with no noise, as (row, quantity), on some steps and on those halved.
    """

    def shift_of(_: None, setup: Setup) -> Shift:
        coarse, fine = paths_on(setup)
        share = _RANDOM_FLOOR if setup.problem.processes else _PATH_FLOOR
        floors = share * fine.std(axis=0) + _ROUNDING * max(np.abs(fine).max(), 1.0)
        errors = setup.noise / np.sqrt(batches * len(setup.given.times))
        return Shift(setup.quantities, np.sqrt(np.mean((fine - coarse) ** 2, axis=0)), errors, floors)

    return Steps(setup) if setup.problem.scheme else refined(setup, None, shift_of, lambda *_: None)[1]


def _true_paths(setup: Setup) -> tuple[Array, Array]:
    """A few for each experiment, end to end: on these steps, and with the same forcing on halved ones."""
    stream, few = setup.run.stream("truth").child("forcing"), range(_FEW_PATHS if setup.problem.processes else 1)
    coarse, fine = (
        each.true_ensembles(each.batches(setup.given, ObservationsSection()), stream)
        for each in (setup, setup.halved())
    )

    def rows(ensembles: list[Ensemble]) -> Array:
        return np.vstack([path for each in ensembles for path in each.at(setup.truth).forward(few)])

    with together(setup.run.layout.world):
        return rows([forced_as_if_halved(each, stream) for each in coarse]), rows(fine)


def result_of_made(records: Records, steps: Steps, timelines: list[Timeline]) -> Result:
    setup = steps.setup
    truth = dict(zip(setup.problem.parameters, setup.truth, strict=True))
    count, samples = len(records.labels), len(records.times)
    result = Result({"status": "done", "parameters": truth, "batches": count, "samples": samples})
    result.tables["observations"] = records.table()
    result.arrays |= time_axis("series", [records.clock_of(batch) for batch in range(count)], overlaid=True)
    result.arrays |= {
        "series/names": setup.quantities,
        "series/times": records.times,
        "series/observed": np.stack([records.columns[name][:20] for name in setup.quantities], axis=2),
    }
    more = f" and {len(setup.quantities) - 12} more" if setup.quantities[12:] else ""
    result.findings.append(
        f"Made {count:,} batch(es) of {', '.join(setup.quantities[:12])}{more} at {samples:,} times, "
        f"from t = {records.times[0]:g} to {records.times[-1]:g}."
    )
    result.summary |= steps.summary(timelines)
    result.findings.append(f"{steps.described(timelines)} {steps.judged_for_records()}".strip())
    result.findings += gap_findings(setup.bridged)
    if unknown := [name for name in truth if name not in setup.job.truth]:
        result.findings.append(f"[truth] does not give {', '.join(unknown)}, so the start was used.")
    return result
