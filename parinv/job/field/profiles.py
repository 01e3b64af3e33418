"""Functions of position from a job: numbers, formulas and gridded files."""

import math
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.interpolate import LinearNDInterpolator, RegularGridInterpolator
from scipy.spatial import KDTree, QhullError

from parinv.chain import Array
from parinv.errors import InputError
from parinv.formulas import Formula
from parinv.job.field.schema import FieldFile
from parinv.tables import read_table, read_text

AXES = ("x", "y", "z")
LABELS = ("name", "id", "well", "well id", "well name", "site", "station", "no")
_PERMEABILITY = re.compile(r"^(k ?([fhsx]|sat)?|perm) *($|[(\[])|permeability|conductivity|transmissivity")
_NATURAL_LOGARITHM = re.compile(r"\bln|^m$")
_OTHER_LOGARITHM = re.compile(r"\b(log|lg)(?![a-z]{2})")


def profile(source: float | str | FieldFile, dimension: int, where: str) -> Callable[[Array], Array]:
    if isinstance(source, FieldFile):
        return _interpolant(*read_samples(source, dimension), source.file)
    formula = Formula(source, AXES[:dimension], where)

    def evaluate(points: Array) -> Array:
        values = formula.evaluate(dict(zip(AXES, points.T, strict=False))) + np.zeros(len(points))
        if not np.isfinite(values).all():
            point = points[np.argmin(np.isfinite(values))]
            raise InputError(f"{where} = {formula.text!r}: it has no finite value at {show(point)}")
        return values

    return evaluate


def read_samples(source: FieldFile, dimension: int, permeabilities: bool = False) -> tuple[Array, Array]:
    """The points of a file that have values, and those values. `permeabilities` may be k as well as ln k."""
    path = source.file
    if path.suffix.lower() == ".asc":
        if dimension != 2:
            raise InputError(f"{path}: an ASCII grid has two dimensions, and the mesh has three")
        points, values = _read_ascii_grid(path)
        logarithm = bool(source.log)

        def place(row: int) -> str:
            return f"{path}, at {show(points[row])}"
    else:
        table = read_table(path, AXES[:dimension])
        taken = [table.find(name) for name in (*AXES, *LABELS)]
        others = [position for position, name in enumerate(table.names) if name and position not in taken]
        others = [position for position in others if not table.is_text(position)]
        if not source.column and not others:
            raise InputError(f"{path}: none of the columns {', '.join(table.names)} holds the values")
        if not source.column and len(others) > 1:
            raise InputError(
                f"{path}: say which column holds the values, {' or '.join(table.names[other] for other in others)}, "
                f'as in {{ file = "{path.name}", column = "{table.names[others[-1]]}" }}'
            )
        column = table.position(source.column or others[0])
        points = np.column_stack([table.numbers(axis) for axis in AXES[:dimension]])
        values = table.numbers(column, blanks=True)
        logarithm = _needs_logarithm(path, table.names[column], permeabilities) if source.log is None else source.log

        def place(row: int) -> str:
            return table.place(row, column)

    if logarithm and (values <= 0).any():
        row = int(np.argmax(values <= 0))
        raise InputError(f"{place(row)}: {values[row]:g} has no logarithm; if these are ln k already, set log = false")
    known = ~np.isnan(values)
    if not known.any():
        raise InputError(f"{path}: every value is blank")
    return points[known], np.log(values[known]) if logarithm else values[known]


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
        raise InputError(
            f"{path}: the column '{title}' may hold k or ln k; "
            f'say {{ file = "{path.name}", log = true }} for k, and log = false for ln k'
        )
    return bool(_PERMEABILITY.search(words))


def show(point: Array) -> str:
    return f"({', '.join(f'{coordinate:.10g}' for coordinate in point)})"


def _interpolant(samples: Array, values: Array, path: Path) -> Callable[[Array], Array]:
    """Linear between the samples, and constant for one spacing beyond them: they may be the centres of cells."""
    distinct, first, counts = np.unique(samples, axis=0, return_index=True, return_counts=True)
    if (counts > 1).any():
        raise InputError(f"{path}: the point {show(distinct[np.argmax(counts)])} is given twice")
    axes = [np.unique(column) for column in samples.T]
    if min(map(len, axes)) < 2:
        raise InputError(f"{path}: a field needs at least two different values of each coordinate")
    lower, upper = samples.min(axis=0), samples.max(axis=0)
    scaled = (samples - lower) / (upper - lower)
    on_grid = math.prod(map(len, axes)) == len(samples)
    if on_grid:
        margin = np.array([np.diff(axis).max() for axis in axes])
        between = RegularGridInterpolator(axes, values[first].reshape([len(axis) for axis in axes]))
    else:
        margin = 2 * (upper - lower) / len(samples) ** (1 / len(axes))
        try:
            between = LinearNDInterpolator(samples, values, rescale=True)
        except QhullError:
            raise InputError(f"{path}: the points lie on a line or a plane, and do not span the mesh") from None

    def evaluate(points: Array) -> Array:
        clipped = points.clip(lower, upper)
        beyond = (np.abs(points - clipped) > margin * (1 + 1e-9)).any(axis=1)
        if beyond.any():
            raise InputError(
                f"{path}: it covers {show(lower)} to {show(upper)}, but the mesh reaches {show(points[beyond][0])}"
            )
        result = between(clipped)
        if (missing := np.isnan(result)).any():
            result[missing] = values[KDTree(scaled).query((points[missing] - lower) / (upper - lower))[1]]
        return result

    return evaluate


def _read_ascii_grid(path: Path) -> tuple[Array, Array]:
    """ESRI's raster format: a few named numbers, then rows of cells from north to south."""
    text = read_text(path)
    named = re.match(r"(?:\s*[A-Za-z_]+[ \t]+\S+[ \t]*\n)*", text)
    words, cells = (named.group().lower().split(), text[named.end() :]) if named else ([], text)
    try:
        header = {key: float(word.replace(",", ".")) for key, word in zip(words[::2], words[1::2], strict=True)}
        values = np.array(cells.replace(",", ".").split(), dtype=float)
        values = values.reshape(int(header["nrows"]), int(header["ncols"]))
        x, y = (
            (header[f"{axis}llcenter"] if f"{axis}llcenter" in header else header[f"{axis}llcorner"] + size / 2)
            + size * np.arange(count)
            for axis, count in zip("xy", values.shape[::-1], strict=True)
            for size in [header.get(f"d{axis}") or header["cellsize"]]
        )
    except KeyError as error:
        raise InputError(f"{path}: the header of this ASCII grid has no {error.args[0]}") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path}: this ASCII grid is not nrows × ncols numbers: {error}") from None
    values[(values == header.get("nodata_value", -9999)) | np.isinf(values)] = np.nan
    return np.stack(np.meshgrid(x, y[::-1]), axis=-1).reshape(-1, 2), values.ravel()
