"""The fitted ensemble beside the data, as a result stores it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from parinv.base.chain import Array
from parinv.base.parallel import blocks_of
from parinv.data.records import Clock
from parinv.dynamics import Ensemble
from parinv.scores.features import Composed
from parinv.series.batches import Batches
from parinv.series.room import members_with_room
from parinv.series.scoring import Scored

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def member_count(ensemble: Ensemble, wanted: int) -> int:
    return min(wanted, members_with_room(len(ensemble.timeline.sampled) * len(ensemble.integrator.system.outputs)))


def members(ensemble: Ensemble, parameters: Array, scenarios: int) -> Array:
    """As many as there is room for, with no noise. With no random forcing, the one exact path."""
    simulation = replace(ensemble, derivatives="none").at(parameters)
    count = member_count(ensemble, scenarios) if ensemble.draws.processes else 1
    return np.concatenate([simulation.forward(block) for block in blocks_of(range(count), ensemble.block_size)])


def time_axis(view: str, clocks: Sequence[Clock], overlaid: bool = False) -> dict[str, ArrayLike]:
    """For a figure to show its batches' dates, or else the unit. Batches that are `overlaid` have no one date."""
    [clock, *others] = clocks
    if clock.seconds is None:
        return {}
    if clock.start is None or (overlaid and any(other.start != clock.start for other in others)):
        return {f"{view}/unit": clock.unit}
    return {f"{view}/seconds": clock.seconds, f"{view}/starts": [each.dates([0.0])[0] for each in clocks]}


def time_columns(clock: Clock, times: Array) -> dict[str, ArrayLike]:
    """For a table: the model's times, and their dates if they have any."""
    return {"time": times.round(12)} | ({} if clock.start is None else {"date": clock.dates(times)})


def views_of(batches: Batches, scored: Scored, predicted: Array, drifts: bool) -> dict[str, ArrayLike]:
    """The quantiles of the first experiment's ensemble and its observed batches: as measured, and as scored."""
    observed = batches.observed[batches.experiments[0].batches]
    views = {} if drifts else {"series": (batches.quantities, batches.timeline.samples, Composed([]))}
    if scored.section and scored.section.series:
        views["features"] = (scored.names, scored.times, Composed(scored.series))
    arrays: dict[str, ArrayLike] = {}
    for view, (names, times, feature) in views.items():
        arrays |= time_axis(view, [batches.clocks[batch] for batch in batches.experiments[0].batches], overlaid=True)
        arrays |= {
            f"{view}/names": names,
            f"{view}/times": times,
            f"{view}/levels": LEVELS,
            f"{view}/quantiles": np.quantile(feature(predicted)[0], LEVELS, axis=0),
            f"{view}/observed": feature(observed)[0],
        }
    return arrays


def prediction_table(batches: Batches, bands: list[Array]) -> pd.DataFrame:
    """For each experiment, by its first batch: the central curves, and any ends of their 90% band."""
    tables = []
    for experiment, band in zip(batches.experiments, bands, strict=True):
        columns = {
            name + suffix: values[:, channel]
            for channel, name in enumerate(batches.quantities)
            for suffix, values in zip(("", " 5%", " 95%"), band, strict=False)
        }
        first = experiment.batches[0]
        times = time_columns(batches.clocks[first], batches.timeline.samples)
        tables.append(pd.DataFrame({"batch": first + 1} | times | columns))
    return pd.concat(tables, ignore_index=True)
