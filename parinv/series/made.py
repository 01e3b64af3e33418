"""Records made from the truth, on steps that are short enough for them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from parinv.base.chain import Array
from parinv.base.parallel import blocks_of, summed, together
from parinv.base.randomness import Stream
from parinv.data.records import Records
from parinv.dynamics import Ensemble, Timeline
from parinv.problem.refinement import Shift, Steps, refined
from parinv.series.batches import Batches
from parinv.series.ensembles import as_if_halved, ensembles_of
from parinv.series.pictures import time_axis
from parinv.series.setup import Setup
from parinv.series.steps import MOST_NAMED, steps_used
from parinv.storage.results import Result

_PATH_FLOOR, _RANDOM_FLOOR = 1e-5, 1e-2
"""As shares of a quantity's spread. Random paths need only have the right statistics, and converge slowly."""
_ROUNDING = 1e-12
_FEW_PATHS = 8


def made_records(setup: Setup, purpose: str = "truth") -> Records:
    """At the given times and inputs, with draws that no ensemble shares."""
    records, layout, stream = setup.repeated(), setup.run.layout, setup.stream.child(purpose)
    batches, std = setup.batches(records, whole=True), setup.true_noise
    ensembles = _true_ensembles(setup, batches, stream.child("forcing"))
    values, own = np.zeros(batches.observed.shape), layout.share(len(records.labels))
    with together(layout.world):
        for experiment, ensemble in zip(batches.experiments, ensembles, strict=True):
            simulation = ensemble.at(setup.truth)
            for block in _runs([batch for batch in experiment.batches if batch in own], ensemble.block_size):
                noise = stream.child("noise").normal(block, *values.shape[1:]) if std.any() else 0.0
                values[block] = simulation.forward(block) + std * noise
    values = summed(layout.across, values)
    measured = {name: values[..., channel] for channel, name in enumerate(setup.quantities)}
    return replace(records, source="the made records", columns={**records.columns, **measured})


def steps_for_records(
    setup: Setup, paths_on: Callable[[Setup], tuple[Array, Array]], batches: int
) -> tuple[Setup, Steps]:
    """Steps whose error the noise of so many `batches` would hide, or else is a small share of the paths' spread.

    `paths_on` gives a few paths with no noise, as (row, quantity), on some steps and on those halved.
    """

    def shift_of(_: None, setup: Setup) -> Shift:
        coarse, fine = paths_on(setup)
        share = _RANDOM_FLOOR if setup.model.processes else _PATH_FLOOR
        floors = share * fine.std(axis=0) + _ROUNDING * max(np.abs(fine).max(), 1.0)
        errors = setup.true_noise / np.sqrt(batches * len(setup.given.times))
        return Shift(setup.quantities, np.sqrt(np.mean((fine - coarse) ** 2, axis=0)), errors, floors)

    return (setup, Steps()) if setup.has_fixed_steps else refined(setup, None, shift_of, lambda *_: None)[1:]


def true_paths(setup: Setup) -> tuple[Array, Array]:
    """A few for each experiment, end to end: on these steps, and with the same forcing on halved ones."""
    stream, few = setup.stream.child("truth").child("forcing"), range(_FEW_PATHS if setup.model.processes else 1)
    coarse, fine = (
        _true_ensembles(each, each.batches(setup.given, whole=True), stream) for each in (setup, setup.halved())
    )

    def rows(ensembles: list[Ensemble]) -> Array:
        return np.vstack([path for each in ensembles for path in each.at(setup.truth).forward(few)])

    with together(setup.run.layout.world):
        return rows([as_if_halved(each) for each in coarse]), rows(fine)


def add_made(result: Result, setup: Setup, records: Records, steps: Steps, timelines: list[Timeline]) -> None:
    count, used = len(records.labels), steps_used(setup, timelines)
    result.summary |= {"batches": count, "samples": len(records.times)} | used
    result.tables["observations"] = records.table()
    result.arrays |= time_axis("series", [records.clock_of(batch) for batch in range(count)], overlaid=True)
    result.arrays |= {
        "series/names": setup.quantities,
        "series/times": records.times,
        "series/observed": np.stack([records.columns[name][:20] for name in setup.quantities], axis=2),
    }
    result.note("series.made", batches=count, names=setup.quantities, times=records.times)
    if steps.shift and steps.obstacle:
        errors = list(zip(steps.shift.names[:MOST_NAMED], steps.shift.moves, strict=False))
        result.note("steps.inexact", used=used, errors=errors, obstacle=steps.obstacle)
    else:
        result.note("steps.untested", used=used, obstacle=steps.obstacle)
    setup.add_gaps(result)


def _true_ensembles(setup: Setup, batches: Batches, stream: Stream) -> list[Ensemble]:
    truth = setup.problem.truth or {}
    constants = {name: truth.get(name, value) for name, value in setup.model.system.constants.items()}
    ensembles = ensembles_of(setup, batches, stream, setup.truth, constants)
    # The truth's draws do not depend on whether a length is a guess or known.
    ensembles = [replace(each, draws=each.draws.unbounded(setup.guesses)) for each in ensembles]
    return [replace(each, derivatives="none", noun="made batch") for each in ensembles]


def _runs(numbers: Sequence[int], size: int) -> list[range]:
    """Ascending numbers as ranges of at most `size`."""
    pieces = np.split(np.array(numbers, dtype=int), np.flatnonzero(np.diff(numbers) > 1) + 1)
    return [block for piece in pieces if len(piece) for block in blocks_of(range(piece[0], piece[-1] + 1), size)]
