"""A term's wells, placed on its mesh."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from parinv.base.errors import InputError
from parinv.base.parallel import on_root
from parinv.base.randomness import Stream
from parinv.data.tables.units import stated_unit
from parinv.data.wells import Channel, Wells
from parinv.inference.run import Run
from parinv.pde.domain import Domain
from parinv.pde.geometry import show
from parinv.pde.given_wells import DEFAULT_SENSORS, read_given, surveys_of
from parinv.pde.model import Pde
from parinv.pde.sensors import inside
from parinv.pde.settings import OutlineMesh

_DEGREES = re.compile(r"\b(lon|long|longitude|lat|latitude|deg|degrees)\b|°")
_MISTAKES = {
    "kilometres, and the mesh in metres": 1000.0,
    "metres, and the mesh in kilometres": 1e-3,
    "feet, and the mesh in metres": 0.3048,
    "metres, and the mesh in feet": 1 / 0.3048,
}
"""The factor on the wells' coordinates that would mend each."""


def wells_on(domain: Domain, data: Any, pde: Pde, run: Run, stream: Stream, like: Wells | None = None) -> Wells:
    """From a term's data, or from further wells whose surveys may be those that they are `like`."""
    given, layers = surveys_of(data), pde.flow.layer_count if pde.flow else 1
    wells = on_root(run.layout.world, lambda: read_given(data, pde, domain.dimension, domain.axes == ("x", "z"), like))
    if wells is None:
        wells = _scattered(domain, given.sensors or DEFAULT_SENSORS, stream)
        return replace(wells, channels=[Channel(layer=number % layers) for number in range(len(wells.points))])
    check_units(wells, domain, pde)
    if wells.surveys and not like and given.columns.head is None:
        run.say("field.surveys", source=wells.source.name, surveys=wells.surveys)
    return require_inside(domain, wells)


def _scattered(domain: Domain, count: int, stream: Stream) -> Wells:
    generator, points = stream.generator(), np.empty((0, domain.dimension))
    for _ in range(20):
        trials = domain.lower + domain.size * generator.uniform(0.1, 0.9, (2 * count + 100, domain.dimension))
        points = np.vstack([points, trials[inside(domain, trials)]])
        if len(points) >= count:
            return Wells.at(points[:count])
    raise InputError("observations.sensors: the mesh fills too little of its bounding box; give wells in a file")


def check_units(wells: Wells, domain: Domain, pde: Pde) -> None:
    """Coordinates in a larger unit than the mesh's may well lie inside it, but they huddle in a thousandth of it."""
    points, lower, upper = wells.points[:, :2], domain.lower[:2], domain.upper[:2]
    title, unit = wells.axes[0], stated_unit(wells.axes[0])

    def share_within(factor: float) -> float:
        return float(((factor * points >= lower) & (factor * points <= upper)).all(axis=1).mean())

    in_degrees = _DEGREES.search(title.lower().replace("_", " "))
    is_disc = isinstance(pde.mesh, OutlineMesh) and pde.mesh.radius  # it is meant to be far wider than the wells
    is_doubtful = in_degrees or unit == "km" or (unit is None and not is_disc and len(np.unique(points, axis=0)) > 2)
    spread = np.ptp(points, axis=0).max() / (upper - lower).max()
    huddled = is_doubtful and 0 < spread <= 1e-3 and np.abs(points).max() <= max(180, 1e-3 * np.abs(upper).max())
    if not huddled and (share_within(1) > 0.75 or (len(points) < 3 and not in_degrees)):
        return
    suiting = [mistake for mistake, factor in _MISTAKES.items() if share_within(factor) == 1]
    # Shrunk a thousandfold, any wells fit a mesh that holds the origin.
    suiting = [mistake for mistake in suiting if spread * _MISTAKES[mistake] > 0.1]
    if in_degrees or (huddled and not suiting):
        cause = "longitudes and latitudes; project them to the mesh's coordinates"
    elif suiting:
        cause = f"in {suiting[0]}; give both in one unit"
    else:
        return
    if huddled and not (in_degrees or unit):
        cause += f". If they are right, state their unit, as in '{title} (m)'"
    raise InputError(
        f"{wells.source}: the wells span {show(points.min(axis=0))} to {show(points.max(axis=0))}, but the mesh "
        f"{show(lower)} to {show(upper)}. Their coordinates seem to be {cause}"
    )


def require_inside(domain: Domain, wells: Wells, noun: str = "well") -> Wells:
    outside = np.flatnonzero(~inside(domain, wells.points))
    if len(outside):
        first, others = outside[0], f" (and so are {len(outside) - 1} more)" if len(outside) > 1 else ""
        raise InputError(
            f"{wells.places[first]}: {noun} {wells.names[first]} at {show(wells.points[first])} is outside the "
            f"mesh{others}, which spans {show(domain.lower)} to {show(domain.upper)}"
        )
    return wells
