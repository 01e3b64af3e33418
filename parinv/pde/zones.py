"""The parts of a mesh in which a field has means of its own."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError
from parinv.inference.guesses import Guess, stated
from parinv.pde.domain import Domain
from parinv.pde.settings import Zone


class PlacedZone(NamedTuple):
    name: str
    inside: Mask
    """Over this rank's vertices."""
    mean: Array | None
    std: float | None
    """Of its level, if that is a guess."""


def zones_on(
    domain: Domain, given: Mapping[str, Zone], crs: str | None, values_of: Callable[[Any, str], Array]
) -> list[PlacedZone]:
    owners, placed = np.full(len(domain.points), ""), []
    for name, zone in given.items():
        import shapely

        from parinv.data.shapes import read_features

        area = read_features(zone.outline, f"prior.zones.{name}.outline", crs).area()
        owners = np.where(
            shapely.dwithin(area, shapely.points(domain.points[:, :2]), 1e-6 * domain.size.max()), name, owners
        )
    for name, zone in given.items():
        if not domain.average((inside := owners == name).astype(float)):
            raise InputError(f"prior.zones.{name}: no vertex of the mesh is in it, and outside the later zones")
        mean = None if zone.mean is None else values_of(stated(zone.mean), f"prior.zones.{name}.mean")
        placed.append(PlacedZone(name, inside, mean, zone.mean.std if isinstance(zone.mean, Guess) else None))
    return placed
