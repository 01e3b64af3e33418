"""ESRI ASCII grids and GeoTIFFs, read by GDAL."""

import re
import warnings
from pathlib import Path

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.tables import MAX_BYTES, check_size, read_text

MAX_CELLS = 100_000_000

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ASCII_START = re.compile(rb"\W*(ncols|nrows|[xy]llc\w+|cellsize)[ \t]+[-+\d]", re.IGNORECASE)
_ASCII_HEADER = re.compile(r"(?:(?!nan|inf)[a-z_]+[ \t]+\S+\s+)*", re.IGNORECASE)
_USUAL_NO_DATA = -9999.0


def raster_driver(path: Path) -> str | None:
    """GDAL's name for the file's format, whatever its suffix, or None if it is no raster."""
    check_size(path, MAX_BYTES)
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if start.startswith(_TIFF_STARTS) or path.suffix.lower() in (".tif", ".tiff"):
        return "GTiff"
    return "AAIGrid" if _ASCII_START.match(start.replace(b"\0", b"")) else None


def read_raster(path: Path, driver: str) -> tuple[list[Array], Array]:
    """The rising x and y of the cells' centres, and the values by x and y, with NaN where a cell is empty."""
    import rasterio

    # GDAL gets the bytes and one driver, so that nothing in or beside the file can lead it to another file or a server.
    data, count = _ascii_grid(path) if driver == "AAIGrid" else (path.read_bytes(), None)
    try:
        with (
            warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
            rasterio.Env(AAIGRID_DATATYPE="Float64"),
            rasterio.MemoryFile(data) as file,
            file.open(driver=driver) as raster,
        ):
            place, (height, width) = raster.transform, raster.shape
            flaws = {
                "it refers to another file for its overviews; save it without them": raster.tags(ns="OVERVIEWS"),
                f"it has {raster.count} bands; save the one that is meant by itself": raster.count != 1,
                "it does not say where it lies; save it as a GeoTIFF, with no world file": place.is_identity,
                "it is rotated; resample it along x and y, as with gdalwarp": place.b or place.d,
                "its cells have no size": not (place.a and place.e and np.isfinite(place).all()),
                f"it is past the limit of {MAX_CELLS:,} cells; clip it to the mesh": width * height > MAX_CELLS,
                f"it has {count} numbers for {height} × {width} cells": count not in (None, width * height),
            }
            if cause := next((cause for cause, found in flaws.items() if found), None):
                raise InputError(f"{path}: {cause}")
            values = raster.read(1, out_dtype=float, masked=True).filled(np.nan)
            # Single precision marks an empty cell by its largest number, which a header may round in any way.
            values[np.abs(values) > 1e38] = np.nan
            if raster.nodata is None:
                values[values == _USUAL_NO_DATA] = np.nan
            values *= raster.scales[0]
            values += raster.offsets[0]
    except (rasterio.errors.RasterioError, rasterio.errors.CRSError, UnicodeError) as error:
        cause = re.sub(r"\S*/vsimem/\S*|[\da-f-]{36}\S*", path.name, str(error.__cause__ or error))
        raise InputError(f"{path}: it cannot be read as a GeoTIFF or an ESRI ASCII grid ({cause})") from None
    x, y = place.c + place.a * (np.arange(width) + 0.5), place.f + place.e * (np.arange(height) + 0.5)
    across, up = int(np.sign(place.a)), int(np.sign(place.e))
    return [x[::across], y[::up]], values.T[::across, ::up]


def _ascii_grid(path: Path) -> tuple[bytes, int]:
    """The text as GDAL takes it, and how many cells it has. GDAL would read a word as 0, and skip extra numbers."""
    text = read_text(path).replace(",", ".").lstrip()
    header = _ASCII_HEADER.match(text)
    start = header.end() if header else 0
    words = text[:start].lower().split()
    if not any({f"xll{place}", f"yll{place}"} <= set(words) for place in ("corner", "center")):
        raise InputError(f"{path}: its header needs xllcorner and yllcorner, or xllcenter and yllcenter")
    try:
        np.array(words[1::2], dtype=float)
        count = len(np.fromstring(text[start:], sep=" "))
    except ValueError:
        raise InputError(f"{path}: this ASCII grid holds something that is not a number") from None
    return text.encode(), count


def require_projected(crs: str, where: str) -> None:
    import rasterio

    try:
        with rasterio.Env():
            is_projected = rasterio.crs.CRS.from_user_input(crs).is_projected
    except rasterio.errors.CRSError:
        raise InputError(f"{where}: there is no coordinate system {crs}") from None
    if not is_projected:
        raise InputError(f"{where}: {crs} is no projected system; name one whose coordinates are lengths")


def geotiff(values: Array, corner: Array, spacing: float, crs: str | None) -> bytes:
    """`values` are in rows from the north, and `corner` is the north-western one."""
    import rasterio

    place = rasterio.Affine(spacing, 0, corner[0], 0, -spacing, corner[1])
    layout = {"height": values.shape[0], "width": values.shape[1], "count": 1, "dtype": "float32", "nodata": np.nan}
    with rasterio.Env(), rasterio.MemoryFile() as file:
        with file.open(driver="GTiff", crs=crs, transform=place, compress="deflate", **layout) as raster:
            raster.write(values.astype(np.float32), 1)
        return file.read()
