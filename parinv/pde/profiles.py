"""Functions of position, as a user states them: numbers, formulas, tables and rasters."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.formulas import Formula
from parinv.data.rasters import raster_driver, read_raster
from parinv.data.tables import NoHeader, read_table
from parinv.data.well_settings import AXES, LABELS
from parinv.inference.guesses import GuessName
from parinv.pde import intervals
from parinv.pde.geometry import Source, show
from parinv.pde.interpolation import Lattice, interpolant
from parinv.pde.settings import FieldFile

_PERMEABILITY = re.compile(r"^(k ?([fhsx]|sat)?|perm) *($|[(\[])|permeability|conductivity|transmissivity")
_NATURAL_LOGARITHM = re.compile(r"\bln|^m$")
_OTHER_LOGARITHM = re.compile(r"\b(log|lg)(?![a-z]{2})")


def profile(source: float | str | FieldFile, axes: Sequence[str], where: str, curve: Array | None = None) -> Source:
    """`axes` are the names of the mesh's coordinates. `curve` holds the segments along which alone it is needed."""
    if not isinstance(source, FieldFile):
        return FormulaProfile(source, axes, where)
    if driver := raster_driver(source.file):
        return Lattice(*_raster(source, driver, axes), str(source.file))
    return interpolant(*_table(source, axes, wanted=where.rpartition(".")[2]), str(source.file), curve)


def named_unknown(source: object) -> str | None:
    """A bare name that is no coordinate stands for an unknown, as that of a guess does."""
    if isinstance(source, GuessName):
        return source
    return source if isinstance(source, str) and source.isidentifier() and source not in (*AXES, "pi") else None


class FormulaProfile:
    def __init__(self, text: float | str, axes: Sequence[str], where: str) -> None:
        # On a vertical section, y stands for z.
        self._columns = {name: column for names in (AXES[: len(axes)], axes) for column, name in enumerate(names)}
        self._formula = Formula(text, self._columns, where)
        self.where, self.is_uniform = where, not self._formula.names

    def __call__(self, points: Array) -> Array:
        values = self._formula.evaluate({name: points[:, column] for name, column in self._columns.items()})
        values = values + np.zeros(len(points))
        if not np.isfinite(values).all():
            point = points[np.argmin(np.isfinite(values))]
            raise InputError(f"{self.where} = {self._formula.text!r}: it has no finite value at {show(point)}")
        return values

    def spread(self, lower: Array, upper: Array) -> Array:
        box = {name: intervals.Interval(lower[:, column], upper[:, column]) for name, column in self._columns.items()}
        bounds = self._formula.evaluate(box, intervals.FUNCTIONS, intervals.Interval.at)
        with np.errstate(all="ignore"):
            return bounds.high - bounds.low


def read_samples(source: FieldFile, axes: Sequence[str], permeabilities: bool = False) -> tuple[Array, Array]:
    """The points of a file that have values, and those values. `permeabilities` may be k as well as ln k."""
    if driver := raster_driver(source.file):
        if permeabilities and source.log is None:
            raise _k_or_ln_k(source.file, "a raster")
        (x, y), values = _raster(source, driver, axes)
        columns, rows = np.nonzero(~np.isnan(values))
        return np.column_stack([x[columns], y[rows]]), values[columns, rows]
    points, values = _table(source, axes, permeabilities)
    return points[~np.isnan(values)], values[~np.isnan(values)]


def _raster(source: FieldFile, driver: str, axes: Sequence[str]) -> tuple[list[Array], Array]:
    path = source.file
    if len(axes) != 2:
        raise InputError(f"{path}: a raster has two dimensions, and the mesh has three")
    if source.column:
        raise InputError(f"{path}: a raster has no columns to choose from, so leave out column")
    (x, y), values = read_raster(path, driver)

    def place(cell: int) -> str:
        return f"{path}, at {show([x[cell // len(y)], y[cell % len(y)]])}"

    return [x, y], _converted(source.scale * values + source.shift, bool(source.log), path, place)


def _table(
    source: FieldFile, axes: Sequence[str], permeabilities: bool = False, wanted: str = ""
) -> tuple[Array, Array]:
    """Of several columns, the one that is called what is `wanted` needs no naming."""
    path = source.file
    try:
        table = read_table(path, axes)
    except NoHeader:  # on a vertical section, y stands for z
        axes = AXES[: len(axes)]
        table = read_table(path, axes)
    taken = [table.find(name) for name in (*AXES, *LABELS)]
    others = [position for position, name in enumerate(table.names) if name and position not in taken]
    others = [position for position in others if not table.is_text(position)]
    if not source.column and len(others) > 1 and wanted and table.find(wanted) in others:
        others = [table.position(wanted)]
    if not source.column and not others:
        raise InputError(f"{path}: none of the columns {', '.join(table.names)} holds the values")
    if not source.column and len(others) > 1:
        raise InputError(
            f"{path}: say which column holds the values, {' or '.join(table.names[other] for other in others)}, "
            f'as in {{ file = "{path.name}", column = "{table.names[others[-1]]}" }}'
        )
    column = table.position(source.column or others[0])
    points, values = np.column_stack([table.numbers(axis) for axis in axes]), table.numbers(column, blanks=True)
    logarithm = _needs_logarithm(path, table.names[column], permeabilities) if source.log is None else source.log
    return points, _converted(
        source.scale * values + source.shift, logarithm, path, lambda row: table.place(row, column)
    )


def _converted(values: Array, logarithm: bool, path: Path, place: Callable[[int], str]) -> Array:
    if np.isnan(values).all():
        raise InputError(f"{path}: every value is blank")
    if logarithm and (values <= 0).any():
        first = int(np.argmax(values <= 0))
        raise InputError(
            f"{place(first)}: {values.flat[first]:g} has no logarithm; if these are ln k already, set log = false"
        )
    return np.log(values) if logarithm else values


def _needs_logarithm(path: Path, title: str, permeabilities: bool) -> bool:
    words = title.lower().replace("_", " ")
    if _NATURAL_LOGARITHM.search(words):
        return False
    if _OTHER_LOGARITHM.search(words):
        raise InputError(
            f"{path}: the column '{title}' may hold logarithms to base 10, and parinv needs k or ln k; "
            f'if they are natural ones, say {{ file = "{path.name}", log = false }}'
        )
    if permeabilities and not _PERMEABILITY.search(words):
        raise _k_or_ln_k(path, f"the column '{title}'")
    return bool(_PERMEABILITY.search(words))


def _k_or_ln_k(path: Path, what: str) -> InputError:
    return InputError(
        f'{path}: {what} may hold k or ln k; say {{ file = "{path.name}", log = true }} for k, and log = false for ln k'
    )
