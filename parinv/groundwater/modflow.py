"""A MODFLOW 6 simulation, read by FloPy into arrays over (layers, cells)."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError
from parinv.groundwater.modflow_files import STRESSES, checked_packages
from parinv.groundwater.network import CellNetwork, Outlines
from parinv.groundwater.settings import MAX_LAYERS, Units
from parinv.pde.geometry import Indices

MAX_CELLS = 2_000_000
_LABELS = {"meters": "m", "feet": "ft", "centimeters": "cm", "seconds": "s", "minutes": "min", "hours": "h"}
_LABELS |= {"days": "d", "years": "yr"}
_MULTIPLIED = {"CHD": "head", "WEL": "q", "RIV": "cond", "DRN": "cond", "GHB": "cond", "RCH": "recharge"}


@dataclass(frozen=True)
class Package:
    name: str
    kind: str
    layers: Indices
    cells: Indices
    columns: dict[str, Array]
    reaches: Array
    """The entries' BOUNDNAMES, or empty text."""
    dwindling: float = np.nan
    """AUTO_FLOW_REDUCE: over what share of a cell's thickness a well's rate does."""


@dataclass(frozen=True)
class Modflow:
    shape: tuple[int, ...]
    """Of a layer."""
    outlines: Outlines
    active: Mask
    passes: Mask
    """Where water only passes through, vertically."""
    top: Array
    bottom: Array
    k: Array
    anisotropy: Array
    """K22 over K."""
    has_own_k22: bool
    """Whether that is stated as an array of conductivities."""
    k33: Array
    k33_follows: bool
    """Whether it is stated in proportion to K."""
    convertible: Mask
    is_upstream: bool
    start: Array
    recharge: Array
    packages: list[Package]
    units: Units | None
    crs: str | None

    @cached_property
    def network(self) -> CellNetwork:
        return CellNetwork(self.outlines, self.active.any(axis=0))

    @property
    def mean_recharge(self) -> float:
        """Its typical size where there is any, with the sign of its total."""
        areas = self.network.areas * (self.recharge != 0)
        size = np.sum(np.abs(self.recharge) * areas) / (areas.sum() or 1.0)
        return float(np.copysign(size, np.sum(self.recharge * areas)))


def read_modflow(path: Path) -> Modflow:
    names = checked_packages(path)
    if path.name.lower() != "mfsim.nam":
        raise InputError(f"{path}: MODFLOW 6 and FloPy need it to be called mfsim.nam")
    import flopy

    try:
        with warnings.catch_warnings(action="ignore"):
            simulation = flopy.mf6.MFSimulation.load(sim_ws=path.parent, verbosity_level=0, use_pandas=False)
            return _converted(path, simulation, {file.name: name for file, name in names.items()})
    except InputError:
        raise
    except Exception as error:  # FloPy lets whatever its parsers meet escape
        raise InputError(f"{path}: FloPy cannot read it: {' '.join(str(error).split())[:400]}") from None


def _converted(path: Path, simulation: Any, names: dict[str, str | None]) -> Modflow:
    model = simulation.get_model()
    grid, npf, dis = model.modelgrid, model.npf, model.get_package("dis") or model.get_package("disv")
    layers, count = grid.nlay, grid.ncpl
    if layers > MAX_LAYERS or layers * count > MAX_CELLS:
        raise InputError(f"{path}: it is past the limit of {MAX_LAYERS} layers and {MAX_CELLS:,} cells")
    _require_steady(path, simulation, model)

    def values(data: Any, default: Any = None) -> Array:
        given = np.asarray(data.array, float).reshape(-1, count) if data.has_data() else default
        return np.broadcast_to(given, (layers, count))

    def refuse(package: Any, cause: str, cells: Mask) -> None:
        if cells.any():
            layer, cell = np.argwhere(cells)[0]
            place = ", ".join(str(each + 1) for each in (layer, *np.unravel_index(cell, grid.shape[1:])))
            raise InputError(f"{path.parent / package.filename}: {cause}, in the cell ({place})")

    domain, bottom, k = values(dis.idomain, 1), values(dis.botm), values(npf.k)
    active, top = domain > 0, np.vstack([values(dis.top)[:1], bottom[:-1]])
    k22 = values(npf.k22, 1.0) * k if npf.k22overk.get_data() else values(npf.k22, k)
    k33 = values(npf.k33, 1.0) * k if npf.k33overk.get_data() else values(npf.k33, k)
    refuse(dis, "the bottom is not below the top", active & ~(top > bottom))
    refuse(npf, "a conductivity is not above 0", active & ~((k > 0) & (k22 > 0) & (k33 > 0)))
    refuse(
        npf,
        "parinv cannot follow ANGLE1 to ANGLE3",
        active & np.any([values(each, 0) for each in (npf.angle1, npf.angle2, npf.angle3)], axis=0),
    )
    if not active.any(axis=1).all():
        raise InputError(f"{path.parent / dis.filename}: layer {active.any(axis=1).argmin() + 1} has no active cell")

    packages, recharge = list[Package](), np.zeros((layers, count))
    for package in model.packagelist:
        kind = package.package_type.upper().removesuffix("A")
        if kind not in (*STRESSES, "RCH"):
            continue
        name = (names.get(Path(package.filename).name) or kind).lower()
        if any(name == each.name for each in packages):
            name += f"-{sum(kind == each.kind for each in packages) + 1}"
        if found := _package(path, package, name, kind, grid.shape):
            if kind == "RCH":
                np.add.at(recharge, (found.layers, found.cells), found.columns["recharge"])
            else:
                listed = np.zeros_like(active)
                listed[found.layers, found.cells] = True
                refuse(package, "an entry is outside the active cells", listed & ~active)
                packages.append(found)
    recharge[~active] = 0.0  # MODFLOW passes it down through dry cells, but not through those that do not exist
    for each in (each for each in packages if each.kind == "CHD"):
        recharge[each.layers, each.cells] = 0.0

    centres = np.column_stack([np.ravel(grid.xcellcenters), np.ravel(grid.ycellcenters)])
    stated = [_LABELS.get(str(each.get_data()).lower()) for each in (dis.length_units, simulation.tdis.time_units)]
    return Modflow(
        grid.shape[1:],
        Outlines(centres, np.array(grid.verts), grid.iverts, np.radians(grid.angrot), path),
        active,
        domain < 0,
        top,
        bottom,
        k,
        np.where(active, k22, 1.0) / np.where(active, k, 1.0),
        bool(npf.k22.has_data() and not npf.k22overk.get_data()),
        k33,
        bool(npf.k33overk.get_data() or not npf.k33.has_data()),
        values(npf.icelltype, 0) != 0,
        bool(model.name_file.newtonoptions.get_data()),
        values(model.ic.strt),
        recharge,
        packages,
        Units.model_validate({"length": stated[0], "time": stated[1]}) if all(stated) else None,
        _code(getattr(dis, "crs", None)),
    )


def _code(crs: Any) -> str | None:
    text = str(crs.get_data() if crs else "").strip("'\"").upper()
    return text if text.removeprefix("EPSG:").isdecimal() and text.startswith("EPSG:") else None


def _require_steady(path: Path, simulation: Any, model: Any) -> None:
    if (periods := simulation.tdis.nper.get_data()) != 1:
        raise InputError(
            f"{path.parent / simulation.tdis.filename}: parinv needs one stress period, and it has {periods}"
        )
    if (storage := model.get_package("sto")) and not storage.steady_state.get_data(0):
        raise InputError(f"{path.parent / storage.filename}: parinv needs the period to be STEADY-STATE")


def _package(path: Path, package: Any, name: str, kind: str, shape: tuple[int, ...]) -> Package | None:
    multiplier, count = package.auxmultname.get_data(), int(np.prod(shape[1:]))
    if package.package_type == "rcha":
        rates, chosen = package.recharge.get_data(0), package.irch.get_data(0)
        if rates is None:
            return None
        if multiplier:
            order = [each.lower() for each in package.auxiliary.get_data()[0] if each.lower() != "auxiliary"]
            rates = rates * package.aux.get_data(0)[order.index(multiplier.lower())]
        layers = np.zeros(count, int) if chosen is None else np.ravel(chosen)
        return Package(name, kind, layers, np.arange(count), {"recharge": np.ravel(rates)}, np.empty(0))
    rows = package.stress_period_data.get_data(0)
    if rows is None or not len(rows):
        return None
    places, titles = np.array(rows["cellid"].tolist()), {title.lower(): title for title in rows.dtype.names[1:]}
    if ((places < 0) | (places >= shape)).any():
        raise InputError(f"{path.parent / package.filename}: an entry is outside the grid")
    named = titles.pop("boundname", None)
    reaches = np.array([str(each or "").lower() for each in rows[named]] if named else [""] * len(rows))
    columns = {key: rows[title].astype(float) for key, title in titles.items()}
    columns[_MULTIPLIED[kind]] *= columns[multiplier.lower()] if multiplier else 1.0
    cells, share = np.ravel_multi_index(tuple(places[:, 1:].T), shape[1:]), np.nan
    if kind == "WEL" and (stated := package.auto_flow_reduce.get_data()) is not None:
        share = min(stated, 1.0) if stated > 0 else 0.1
    return Package(name, kind, places[:, 0], cells, columns, reaches, share)
