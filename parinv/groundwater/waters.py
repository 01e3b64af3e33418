"""Wells, rivers and drains as exchanges at points."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.groundwater.amounts import Amounts
from parinv.groundwater.media import Medium
from parinv.groundwater.settings import Drain, Pumping, River
from parinv.inference.guesses import stated
from parinv.pde.exchanges import Exchange
from parinv.pde.geometry import ALONG_RIM, ring, show
from parinv.pde.interpolation import feet_on
from parinv.pde.sensors import inside

_GAUSS = np.polynomial.legendre.leggauss(2)

Rates = Mapping[str, tuple[str, Any]]
"""For each well that runs, the key of its rate and what is stated there."""


def screens(wells: Sequence[Pumping], cases: Sequence[Rates], amounts: Amounts, medium: Medium) -> list[Exchange]:
    """A ring for each, inside which the head is that in the well."""
    if not wells:
        return []
    domain, found = amounts.domain, []
    rings = np.array([[well.place, *_quadrature(ring(*well.place, well.radius), well.radius)[0]] for well in wells])
    for well, points, kept in zip(
        wells, rings, inside(domain, rings.reshape(-1, 2)).reshape(len(wells), -1), strict=True
    ):
        if not kept[0]:
            raise InputError(
                f"pumping.{well.name}: {show(well.place)} is outside the mesh, or in a hole of it. "
                f"It spans {show(domain.lower)} to {show(domain.upper)}"
            )
        if not medium.has_ground(points[:1], np.array([well.layer - 1]))[0]:
            raise InputError(f"pumping.{well.name}: layer {well.layer} is inactive at {show(well.place)}")
        points = points[kept][1:] if kept[1:].any() else points[:1]
        found.append(_screen(well, points, [rates.get(well.name, ("", 0.0)) for rates in cases], amounts, medium))
    return found


def _screen(
    well: Pumping, points: Array, given: Sequence[tuple[str, Any]], amounts: Amounts, medium: Medium
) -> Exchange:
    names = [amounts.name(key, rate) for key, rate in given]
    rates = np.array([[1.0 if name else stated(rate)] for name, (_, rate) in zip(names, given, strict=True)])
    is_taken = np.array([[stated(rate) > 0] for _, rate in given])
    floors = np.where(is_taken, medium.floor(points, well.layer - 1), -np.inf)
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
    reach = ALONG_RIM * domain.typical_edge
    is_near = ((course.max(axis=1) > domain.lower - reach) & (course.min(axis=1) < domain.upper + reach)).all(axis=1)
    points, lengths, directions = _quadrature(course[is_near], domain.typical_edge / 4)
    kept = inside(domain, points) if len(points) else np.empty(0, bool)
    if len(outside := np.flatnonzero(~kept)):  # a bank is seldom drawn just on the outline, and the mesh cuts its bends
        _, feet = feet_on(domain.curve(), points[outside])
        gaps, onward = (
            np.linalg.norm(feet - points[outside], axis=1),
            np.sum((feet - points[outside]) * directions[outside], axis=1),
        )
        kept[outside] = (gaps < reach) & (np.abs(onward) <= gaps / 2)
        points[outside] = feet
    if not kept.any():
        raise InputError(
            f"{key}.line: it lies outside the mesh, which spans {show(domain.lower)} to {show(domain.upper)}"
        )
    points, curve = points[kept], course if np.ptp(course, axis=1).any() else None
    conductance, factor = amounts.at(f"{key}.conductance", water.conductance, points, curve, is_size=True)
    stage, shift = amounts.at(f"{key}.stage", water.stage, points, curve)
    bed: Array | float = np.inf
    if isinstance(water, River):
        bed = -np.inf if water.bed is None else amounts.source(f"{key}.bed", water.bed, curve)(points)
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


def _quadrature(segments: Array, spacing: float) -> tuple[Array, Array, Array]:
    """Points, their weights, and the line's direction there."""
    steps = segments[:, 1] - segments[:, 0]
    lengths = np.linalg.norm(steps, axis=1)
    if not lengths.any():
        return segments[:, 0].copy(), np.ones(len(segments)), steps
    counts = np.ceil(lengths / spacing - 1e-6).astype(int).clip(1, 10_000)
    owners = np.repeat(np.arange(len(segments)), counts)
    numbers = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    shares = (numbers[:, None] + (1 + _GAUSS[0]) / 2) / counts[owners, None]
    points = segments[owners, :1] + shares[..., None] * steps[owners, None]
    directions = np.repeat(steps[owners] / lengths[owners, None], len(_GAUSS[0]), axis=0)
    return points.reshape(-1, 2), np.outer((lengths / counts)[owners], _GAUSS[1] / 2).ravel(), directions
