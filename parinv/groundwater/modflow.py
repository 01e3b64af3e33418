"""A MODFLOW 6 simulation, read by FloPy into arrays over (layers, cells)."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parinv.base.chain import Array, Mask
from parinv.base.errors import InputError
from parinv.groundwater.modflow_files import STRESSES, checked_packages
from parinv.groundwater.network import CellNetwork, Outlines
from parinv.groundwater.packages import Package, PackageFile, cell_name, recharge_of
from parinv.groundwater.periods import Periods, read_periods
from parinv.groundwater.settings import MAX_LAYERS, Units

MAX_CELLS = 2_000_000
_LABELS = {"meters": "m", "feet": "ft", "centimeters": "cm", "seconds": "s", "minutes": "min", "hours": "h"}
_LABELS |= {"days": "d", "years": "yr"}


class CellStorage(NamedTuple):
    specific: Array
    """For each unit of thickness."""
    drained: Array
    """The specific yield."""
    convertible: Mask
    is_confined_only: bool
    """Whether the specific storage counts only above a convertible cell's top."""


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
    """Its mean in time."""
    recharge_series: Array | None
    """What multiplies that, if all of it varies alike."""
    departures: Package | None
    """Or else the rates by which it differs from that."""
    packages: list[Package]
    periods: Periods
    storage: CellStorage | None
    """If any period is transient."""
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
    sto = model.get_package("sto")
    periods = read_periods(path.parent, simulation.tdis, sto)

    def values(data: Any, default: Any = None) -> Array:
        given = np.asarray(data.array, float).reshape(-1, count) if data.has_data() else default
        return np.broadcast_to(given, (layers, count))

    def refuse(package: Any, cause: str, cells: Mask) -> None:
        if cells.any():
            layer, cell = np.argwhere(cells)[0]
            place = cell_name(layer, cell, grid.shape)
            raise InputError(f"{path.parent / package.filename}: {cause}, in the cell {place}")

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

    storage = None
    if periods.is_transient:
        converts = active & (values(sto.iconvert, 0) != 0)
        specific, drained = np.where(active, values(sto.ss, 0.0), 0.0), np.where(converts, values(sto.sy, 0.0), 0.0)
        refuse(sto, "a storage is negative", ~((specific >= 0) & (drained >= 0)))
        specific /= np.where(active, top - bottom, 1.0) if sto.storagecoefficient.get_data() else 1.0
        storage = CellStorage(specific, drained, converts, bool(sto.ss_confined_only.get_data()))

    packages, recharges = list[Package](), list[PackageFile]()
    for package in model.packagelist:
        kind = package.package_type.upper().removesuffix("A")
        if kind not in (*STRESSES, "RCH"):
            continue
        name = (names.get(Path(package.filename).name) or kind).lower()
        if any(name == each.name for each in packages):
            name += f"-{sum(kind == each.kind for each in packages) + 1}"
        file = PackageFile(path.parent, package, kind, grid.shape, periods)
        if kind == "RCH":
            recharges.append(file)
        elif found := file.joined(name):
            listed = np.zeros_like(active)
            listed[found.layers, found.cells] = True
            refuse(package, "an entry is outside the active cells", listed & ~active)
            packages.append(found)
    is_open = active.copy()  # MODFLOW passes recharge down through dry cells, but not through those that do not exist
    for each in (each for each in packages if each.kind == "CHD"):
        is_open[each.layers, each.cells] = False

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
        *recharge_of(recharges, is_open, periods),
        packages,
        periods,
        storage,
        Units.model_validate({"length": stated[0], "time": stated[1]}) if all(stated) else None,
        _code(getattr(dis, "crs", None)),
    )


def _code(crs: Any) -> str | None:
    text = str(crs.get_data() if crs else "").strip("'\"").upper()
    return text if text.removeprefix("EPSG:").isdecimal() and text.startswith("EPSG:") else None
