"""Wells, rivers and drains as exchanges at points."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.groundwater.amounts import Amounts
from parinv.groundwater.settings import Drain, Pumping, River
from parinv.inference.guesses import stated
from parinv.pde.exchanges import Exchange
from parinv.pde.geometry import ring, show
from parinv.pde.sensors import inside

_GAUSS = np.polynomial.legendre.leggauss(2)

Rates = Mapping[str, tuple[str, Any]]
"""For each well that runs, the key of its rate and what is stated there."""


def screen(well: Pumping, cases: Sequence[Rates], amounts: Amounts, floor: Any) -> Exchange:
    """A ring, inside which the head is that in the well. `floor` gives the heads at which it runs dry."""
    centre, domain = np.array([well.place]), amounts.domain
    if not inside(domain, centre)[0]:
        raise InputError(
            f"pumping.{well.name}: {show(centre[0])} is outside the mesh, "
            f"which spans {show(domain.lower)} to {show(domain.upper)}"
        )
    points, _ = _quadrature(ring(*well.place, well.radius), well.radius)
    points = points[kept] if (kept := inside(domain, points)).any() else centre
    given = [rates.get(well.name, ("", 0.0)) for rates in cases]
    names = [amounts.name(key, rate) for key, rate in given]
    rates = np.array([[1.0 if name else stated(rate)] for name, (_, rate) in zip(names, given, strict=True)])
    is_taken = np.array([[stated(rate) > 0] for _, rate in given])
    floors = np.where(is_taken, floor(points), -np.inf)
    return Exchange([well.name], points, well.layer - 1, rate=rates / len(points), floor=floors, factors=names)


def course_of(water: Drain, key: str, amounts: Amounts) -> Array:
    """As (segments, ends, coordinates). A spring is a segment of no length."""
    domain = amounts.domain
    if isinstance(water.line, str):
        return domain.curve(domain.boundary(water.line, f"{key}.line"))
    from parinv.data.shapes import read_features, segments_of

    course = read_features(water.line, f"{key}.line", amounts.crs).course()
    if course.length:
        return segments_of(course)
    return np.array([[point.coords[0]] * 2 for point in getattr(course, "geoms", [course])])


def stream(water: Drain, key: str, course: Array, amounts: Amounts) -> Exchange:
    """What lies outside the mesh is left out."""
    domain = amounts.domain
    points, lengths = _quadrature(course, domain.typical_edge / 4)
    kept = inside(domain, points)
    if not kept.any():
        raise InputError(
            f"{key}.line: it lies outside the mesh, which spans {show(domain.lower)} to {show(domain.upper)}"
        )
    points, curve = points[kept], course if np.ptp(course, axis=1).any() else None
    conductance, factor = amounts.at(f"{key}.conductance", water.conductance, points, curve, is_size=True)
    stage, shift = amounts.at(f"{key}.stage", water.stage, points, curve)
    bed: Array | float = np.inf
    if isinstance(water, River):
        bed = -np.inf if water.bed is None else amounts.known(f"{key}.bed", water.bed, points, curve)
    return Exchange(
        [water.name],
        points,
        water.layer - 1,
        lengths[kept] * (1.0 if factor else conductance),
        0.0 if shift else stage,
        bed,
        factors=[factor],
        shift=shift,
    )


def _quadrature(segments: Array, spacing: float) -> tuple[Array, Array]:
    steps = segments[:, 1] - segments[:, 0]
    lengths = np.linalg.norm(steps, axis=1)
    if not lengths.any():
        return segments[:, 0], np.ones(len(segments))
    counts = np.ceil(lengths / spacing - 1e-6).astype(int).clip(1, 10_000)
    owners = np.repeat(np.arange(len(segments)), counts)
    numbers = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    shares = (numbers[:, None] + (1 + _GAUSS[0]) / 2) / counts[owners, None]
    points = segments[owners, :1] + shares[..., None] * steps[owners, None]
    return points.reshape(-1, 2), np.outer((lengths / counts)[owners], _GAUSS[1] / 2).ravel()
