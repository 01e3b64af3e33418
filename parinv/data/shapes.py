"""Outlines, lines and points from GeoPackages, shapefiles and GeoJSON. Importing it loads the GIS libraries."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.shape_settings import GIS_SUFFIXES, ShapeFile
from parinv.data.tables import MAX_BYTES, check_size, read_table, read_text

MAX_CORNERS = 5_000_000
_SIGNATURES = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a"}
_POINT, _LINE, _AREA = range(3)

Source = ShapeFile | list[list[float]]


@dataclass(frozen=True)
class MapFeatures:
    shapes: Any
    """An array of Shapely's geometries."""
    attributes: pd.DataFrame
    crs: str | None
    place: str
    """For messages."""
    is_table: bool = False
    """Whether it is a row of corners, which may be meant as a line or as an outline."""

    def area(self) -> Any:
        """All polygons as one. Lines that close count too, as drawings have them."""
        parts = self._parts()
        if self.is_table and len(corners := shapely.get_coordinates(parts)) > 2:
            parts = np.array([shapely.Polygon(corners)])
        polygons = parts[shapely.get_dimensions(parts) == _AREA]
        if not len(polygons):
            polygons = shapely.get_parts(shapely.build_area(shapely.union_all(parts)))
        area = shapely.union_all(shapely.make_valid(polygons, method="structure", keep_collapsed=False))
        if area.is_empty:
            raise InputError(f"{self.place}: it has no polygon, and no line that closes")
        return area

    def course(self) -> Any:
        """All lines as one, with the rims of any polygons; or, if there are only points, those."""
        parts = self._parts()
        dimensions = shapely.get_dimensions(parts)
        lines = np.where(dimensions == _AREA, shapely.boundary(parts), parts)[dimensions > _POINT]
        return shapely.union_all(lines if len(lines) else parts)

    def points(self) -> pd.DataFrame:
        """The attributes, after the columns x and y."""
        corners, owners = shapely.get_coordinates(self.shapes, return_index=True)
        if not np.array_equal(owners, range(len(self.shapes))):
            raise InputError(f"{self.place}: wells need one point for each feature, and it has other shapes")
        others = self.attributes.loc[:, ~self.attributes.columns.str.lower().isin(["x", "y"])]
        table = pd.concat([pd.DataFrame(corners, columns=["x", "y"]), others], axis=1)
        table.attrs["source"] = self.place
        return table

    def _parts(self) -> Any:
        return shapely.get_parts(shapely.get_parts(self.shapes))


def read_features(source: Source, where: str, crs: str | None = None) -> MapFeatures:
    """In the coordinate system `crs`, if the file has another. `where` names corners that are given in the job."""
    if not isinstance(source, ShapeFile):
        return _along(np.array(source, dtype=float), where)
    path, suffix = source.file, source.file.suffix.lower()
    if suffix not in GIS_SUFFIXES:
        table = read_table(path, ["x", "y"])
        return _along(np.column_stack([table.numbers("x"), table.numbers("y")]), str(path))
    shapes, attributes, own = _by_gdal(path, source.layer) if suffix in _SIGNATURES else _geojson(path)
    kept = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    for name, wanted in source.where.items():
        column = _attribute(attributes, name, str(path))
        if isinstance(wanted, str):
            kept &= (column.astype(str).str.strip().str.casefold() == wanted.strip().casefold()).to_numpy()
        else:
            kept &= (pd.to_numeric(column, errors="coerce") == wanted).to_numpy()
    if not kept.any():
        raise InputError(f"{path}: it has no shapes" + (f" where {source.where}" if source.where else ""))
    shapes = shapely.force_2d(shapes[kept])
    if shapely.get_num_coordinates(shapes).sum() > MAX_CORNERS:
        raise InputError(f"{path}: it is past the limit of {MAX_CORNERS:,} corners; clip or simplify it")
    if not np.isfinite(shapely.get_coordinates(shapes)).all():
        raise InputError(f"{path}: some of its coordinates are no numbers")
    shapes, own = _projected(shapes, own, crs, path)
    return MapFeatures(shapes, attributes[kept].reset_index(drop=True), own, str(path))


def points_table(source: ShapeFile, crs: str | None) -> Path | pd.DataFrame:
    """What `read_table` takes, for wells in a GIS file or in a table."""
    return read_features(source, "", crs).points() if source.file.suffix.lower() in GIS_SUFFIXES else source.file


def _attribute(attributes: pd.DataFrame, name: str, place: str) -> pd.Series:
    for title in attributes:
        if title.casefold() == name.casefold():
            return attributes[title]
    raise InputError(f"{place}: there is no attribute '{name}'; there are {', '.join(attributes) or 'none'}")


def segments_of(lines: Any) -> Array:
    """As (segments, ends, coordinates)."""
    corners, owners = shapely.get_coordinates(shapely.get_parts(lines), return_index=True)
    return np.stack([corners[:-1], corners[1:]], axis=1)[np.diff(owners) == 0]


def _along(corners: Array, place: str) -> MapFeatures:
    shape = shapely.LineString(corners) if np.ptp(corners, axis=0).any() else shapely.Point(corners[0])
    return MapFeatures(np.array([shape]), pd.DataFrame(index=[0]), None, place, is_table=True)


def _by_gdal(path: Path, layer: str | None) -> tuple[Any, pd.DataFrame, str | None]:
    import pyogrio

    # GDAL goes by the contents, and some formats can lead it to other files or to a server.
    check_size(path, MAX_BYTES)
    with path.open("rb") as file:
        if not file.read(16).startswith(_SIGNATURES[path.suffix.lower()]):
            raise InputError(f"{path}: this is no {'GeoPackage' if path.suffix.lower() == '.gpkg' else 'shapefile'}")
    try:
        with warnings.catch_warnings(action="ignore"):  # of heights and measures, which are dropped
            layers = [name for name, kind in pyogrio.list_layers(path) if kind]
            chosen = [name for name in layers if layer is None or name.casefold() == layer.casefold()]
            if len(chosen) != 1:
                raise InputError(
                    f"{path}: name one of its layers, {', '.join(layers)}, "
                    f'as in {{ file = "{path.name}", layer = "{next(iter(layers), "...")}" }}'
                )
            facts, _, shapes, columns = pyogrio.raw.read(path, layer=chosen[0], datetime_as_string=True)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        cause = "its .shx file is missing" if ".shx" in str(error) else str(error)
        raise InputError(f"{path}: it cannot be read: {cause}") from None
    attributes = pd.DataFrame(dict(zip(facts["fields"], columns, strict=True)), index=range(len(shapes)))
    return shapely.from_wkb(shapes, on_invalid="fix"), attributes.rename(columns=str), facts["crs"]


def _geojson(path: Path) -> tuple[Any, pd.DataFrame, str | None]:
    """GDAL would follow a link to its coordinate system. With none it is in degrees, if its numbers allow that."""
    text = read_text(path)
    try:
        whole = json.loads(text)
        features = whole.get("features", [whole])
        stated = [each.get("geometry", each) for each in features]
        shapes = shapely.from_geojson(np.array([each and json.dumps(each) for each in stated], dtype=object))
        attributes = pd.DataFrame([each.get("properties") or {} for each in features], index=range(len(features)))
        code = ((whole.get("crs") or {}).get("properties") or {}).get("name", "").rpartition(":")[2]
    except (ValueError, AttributeError, TypeError, RecursionError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path}: this is not GeoJSON ({error})") from None
    may_be_degrees = (np.abs(shapely.get_coordinates(shapes)) <= [180, 90]).all()
    crs = f"EPSG:{code}" if code.isdecimal() else "EPSG:4326" if may_be_degrees else None
    return shapes, attributes.rename(columns=str), crs


def _projected(shapes: Any, own: str | None, wanted: str | None, path: Path) -> tuple[Any, str | None]:
    if own is None or own == wanted or wanted == "local":
        return shapes, wanted or own
    import rasterio.crs
    import rasterio.warp

    try:
        with rasterio.Env():
            if rasterio.crs.CRS.from_user_input(wanted or own).is_geographic:
                raise InputError(
                    f"{path}: it is in longitudes and latitudes; name a projected system to work in, as in "
                    'model.crs = "EPSG:32632", or say model.crs = "local" if its numbers are lengths after all'
                )
            if wanted:
                shapes = shapely.transform(shapes, lambda xy: np.transpose(rasterio.warp.transform(own, wanted, *xy.T)))
    except InputError:
        raise
    except Exception as error:  # GDAL's errors have no public base
        raise InputError(f"{path}: it cannot be brought into {wanted or 'its coordinate system'}: {error}") from None
    return shapes, wanted or own
