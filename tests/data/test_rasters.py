"""Fields from rasters, and from gauges along a boundary."""

import tracemalloc

import numpy as np
import pytest
import rasterio
from aquifers import study_of as aquifer
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, simulator

from parinv.base.errors import InputError
from parinv.job.execute import study_of
from parinv.pde.interpolation import Lattice, interpolant
from parinv.pde.profiles import profile
from parinv.pde.settings import FieldFile

FAULTS = ROOT / "tests" / "faults"
GRID = "ncols 3\nnrows 2\nxllcorner 0\nyllcorner 0\ncellsize 1\n3.1 4.1 5.1\n1.1 2.1 3.1\n"
POINTS = np.array([[0.5, 0.5], [2.0, 1.25], [3.0, 2.0]])
NORTH_UP = rasterio.Affine(1, 0, 0, 0, -1, 2)


def field(path):
    return profile(FieldFile(file=path), "xy", "field")


def geotiff(path, rows, transform=NORTH_UP, count=1, **options):
    height, width = rows.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, None, transform, rows.dtype, **options) as raster:
        raster.write(rows, 1)
    return path


@pytest.mark.parametrize("fault", ["raster-float32-nodata", "raster-as-txt"])
def test_empty_cells_leave_a_uniform_recharge_uniform(fault):
    wells = simulator(study_of(FAULTS / fault / "job.toml")).made()
    x = wells.points[:, 0]
    assert wells.readings[0] == pytest.approx(20 - x / 10 + 0.01 * x * (100 - x))


def test_a_measured_raster_must_say_whether_it_is_k():
    job = FAULTS / "measured-raster-k-as-lnk" / "job.toml"
    with pytest.raises(InputError, match=r"k\.asc: a raster may hold k or ln k"):
        study_of(job)
    assert study_of(job, "prior.measured.log=true").prior.mean == pytest.approx(np.log(5))


@pytest.mark.parametrize(
    "data",
    [
        GRID.encode(),
        GRID.replace(".", ",").replace("\n", "\r\n").encode("utf-8-sig"),
        ("\n " + GRID.upper().replace(" ", "\t")).encode(),
        GRID.replace("corner 0", "center 0.5").encode(),
        GRID.replace("cellsize 1", "dx 1\ndy 1").encode(),
        GRID.replace("5.1\n", "5.1 ").replace("4.1 ", "41e-1\n").encode(),
    ],
)
def test_an_ascii_grid_is_read_as_people_save_it(tmp_path, data):
    (tmp_path / "grid.grd").write_bytes(data)
    assert field(tmp_path / "grid.grd")(POINTS) == pytest.approx([1.1, 4.1, 5.1], rel=1e-14)


@pytest.mark.parametrize(
    ("header", "empty"),
    [
        ("", "-9999"),
        ("", "nan"),
        ("NODATA_value nan\n", "nan"),
        ("NODATA_value -1\n", "-1.0"),
        ("NODATA_value -3.40282e+38\n", "-3.4028234663852886e+38"),
        ("NODATA_value -9999.9\n", "-9999.900390625"),
        ("NODATA_value 1e+30\n", "1.0000000150474662e+30"),
    ],
)
def test_every_mark_of_an_empty_cell_is_known(tmp_path, header, empty):
    (tmp_path / "grid.asc").write_text(GRID.replace("3.1 4.1", f"{header}{empty} 4.1"))
    assert field(tmp_path / "grid.asc")(np.array([[0.5, 1.5]])) == pytest.approx((1.1 + 2.1 + 4.1) / 3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("4.1", "dry", "not a number"),
        ("4.1", "", "5 numbers for 2 × 3"),
        ("ncols 3", "ncols 2", "6 numbers for 2 × 2"),
        ("cellsize 1\n", "", "cannot be read"),
        ("cellsize 1", "cellsize one", "not a number"),
        ("cellsize 1", "cellsize 0", "no size"),
        ("xllcorner 0\n", "", "xllcorner"),
    ],
)
def test_a_damaged_grid_is_refused(tmp_path, old, new, message):
    (tmp_path / "grid.asc").write_text(GRID.replace(old, new))
    with pytest.raises(InputError, match=rf"grid\.asc: .*{message}"):
        field(tmp_path / "grid.asc")


def test_a_geotiff_is_scaled_and_may_run_northward(tmp_path):
    rows = np.array([[-1, 20, 30], [30, 40, 50]], np.int16)
    path = geotiff(tmp_path / "f.tif", rows, rasterio.Affine(1, 0, 10, 0, 1, 0), nodata=-1, compress="deflate")
    with rasterio.open(path, "r+") as raster:
        raster.scales, raster.offsets = [0.1], [0.1]
    assert field(path)(POINTS + np.array([10, 0])) == pytest.approx([3.1, 4.1, 5.1])


def test_a_geotiff_that_would_be_misread_is_refused(tmp_path):
    rows = np.ones((2, 3))
    with pytest.raises(InputError, match="2 bands"):
        field(geotiff(tmp_path / "f.tif", rows, count=2))
    with pytest.raises(InputError, match="rotated"):
        field(geotiff(tmp_path / "f.tif", rows, rasterio.Affine.rotation(30)))
    path = geotiff(tmp_path / "f.tif", rows)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"f\.tif: it cannot be read"):
        field(path)


def test_a_raster_leads_to_no_other_file(tmp_path):
    other = geotiff(tmp_path / "other.tif", np.ones((2, 3)))
    (tmp_path / "other.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><Scale>7</Scale></PAMRasterBand></PAMDataset>'
    )
    assert field(other)(POINTS) == pytest.approx(1)
    (tmp_path / "f.tif").write_text(
        '<VRTDataset rasterXSize="3" rasterYSize="2"><GeoTransform>0,1,0,2,0,-1</GeoTransform><VRTRasterBand band="1">'
        f"<SimpleSource><SourceFilename>{other}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"
    )
    with pytest.raises(InputError, match="cannot be read as a GeoTIFF"):
        field(tmp_path / "f.tif")
    with rasterio.open(geotiff(tmp_path / "g.tif", np.ones((2, 3))), "r+") as raster:
        raster.update_tags(ns="OVERVIEWS", OVERVIEW_FILE=str(other))
    with pytest.raises(InputError, match="refers to another file"):
        field(tmp_path / "g.tif")


def test_one_empty_cell_takes_no_more_memory_than_none(tmp_path):
    rows, peaks = np.ones((400, 400)), []
    for value in (1, np.nan):
        rows[1, 1] = value
        path = geotiff(tmp_path / "f.tif", rows)
        tracemalloc.start()
        assert field(path)(POINTS) == pytest.approx(1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


@pytest.mark.parametrize("listed", [True, False])
def test_a_large_hole_is_refused_only_where_the_mesh_is(listed):
    samples = np.indices((40, 40)).reshape(2, -1).T.astype(float)
    values = np.where(np.abs(samples - 20).max(axis=1) < 5, np.nan, 1.0)
    kept = listed | ~np.isnan(values)
    function = interpolant(samples[kept], values[kept], "map")
    assert function(np.array([[3.0, 3.0], [17.0, 20.0]])) == pytest.approx(1)
    with pytest.raises(InputError, match=r"map: it has a hole at \(20, 20\)"):
        function(np.array([[20.0, 20.0]]))


@settings(max_examples=20)
@given(st.integers(1, 6), st.integers(1, 4))
def test_an_empty_cell_in_a_plane_is_filled_exactly(column, row):
    axes = [np.arange(8.0), np.arange(6.0)]
    values = 2 * axes[0][:, None] - 3 * axes[1]
    values[column, row] = np.nan
    assert Lattice(axes, values, "map")(np.array([[column, row]], float)) == pytest.approx(2 * column - 3 * row)


def test_a_stage_is_interpolated_along_its_river():
    forms = simulator(study_of(FAULTS / "river-stage" / "job.toml")).forms
    x, y = forms.domain.nodes(forms.space)[forms.boundaries.entries].T
    assert forms.boundaries.values()[x == 0] == pytest.approx(np.interp(y[x == 0], [0, 400, 1000], [2, 2.3, 2.4]))


def test_a_stage_follows_the_bends_of_its_river():
    course = np.array([[0, 0], [0, 5], [0, 10], [1, 10], [1, 5], [1, 0]], float)
    river = np.stack([course[:-1], course[1:]], axis=1)
    stage = interpolant(np.array([[-0.1, 0], [1.1, 1]]), np.array([20.0, 0.0]), "gauges", river)
    assert stage(course) == pytest.approx([20, 15, 10, 9, 4, 0])
    with pytest.raises(InputError, match=r"the mesh reaches \(1, 0\)"):
        interpolant(np.array([[0, 0], [0, 2.0]]), np.array([20.0, 18.0]), "gauges", river)


def test_samples_on_a_line_or_a_plane_serve_only_there(tmp_path):
    stage = interpolant(np.array([[-1.0, -1], [1, 1], [3, 3]]), np.array([0.0, 2, 3]), "gauges")
    assert stage(np.array([[0.0, 0], [2, 2]])) == pytest.approx([1, 2.5])
    face = interpolant(np.array([[0.0, 0, 0], [0, 2, 0], [0, 0, 1], [0, 2, 1]]), np.array([0.0, 2, 1, 3]), "face")
    assert face(np.array([[0, 0.5, 0.25]])) == pytest.approx(0.75)
    (tmp_path / "line.csv").write_text("x,y,rain\n0,0,1\n1,1,2\n")
    with pytest.raises(InputError, match="lie on a line"):
        aquifer(tmp_path, "forcing.mean=line.csv")
