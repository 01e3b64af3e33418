"""Outlines, lines and wells from GIS files, and the meshes that are made of them."""

import json

import numpy as np
import pyogrio
import pytest
import rasterio.warp
import shapely
from hypothesis import example, given, settings
from hypothesis import strategies as st

from parinv.base.errors import InputError
from parinv.data.shape_settings import ShapeFile
from parinv.data.shapes import read_features
from parinv.pde.meshing import triangulated
from parinv.pde.settings import OutlineMesh
from parinv.pde.soundness import flaw

ORIGIN = np.array([452000.0, 5761000.0])
BASIN = shapely.Polygon(
    ORIGIN + np.array([[0, 0], [900, 50], [1000, 800], [100, 700]]),
    [ORIGIN + np.array([[200, 200], [300, 220], [250, 350]])],
)


def write(path, shapes, crs="EPSG:25832", layer=None, **attributes):
    columns = [np.array(each, object if isinstance(each[0], str) else float) for each in attributes.values()]
    kind = shapes[0].geom_type + (" Z" if shapes[0].has_z else "")
    pyogrio.raw.write(path, shapely.to_wkb(shapes), columns, list(attributes), geometry_type=kind, crs=crs, layer=layer)
    return ShapeFile(file=path)


def area_of(geometry):
    return (
        np.abs(np.linalg.det(geometry.vertices[geometry.cells[:, 1:]] - geometry.vertices[geometry.cells[:, :1]])).sum()
        / 2
    )


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.geojson"])
@pytest.mark.parametrize(
    "shape", [BASIN, shapely.force_3d(BASIN, 5), BASIN.boundary, shapely.MultiPolygon([BASIN.reverse()])]
)
def test_every_format_and_form_gives_the_same_area(tmp_path, name, shape):
    features = read_features(write(tmp_path / name, [shape]), "")
    assert features.area().equals(BASIN) and features.crs == "EPSG:25832"


def test_a_table_is_a_line_or_an_outline(tmp_path):
    (tmp_path / "a.csv").write_text("Basin\nX;Y\n0;0\n2,5;0\n\n2,5;4\n")
    features = read_features(ShapeFile(file=tmp_path / "a.csv"), "")
    assert (features.area().area, features.course().length) == (5, 6.5)


def test_degrees_are_projected_or_refused(tmp_path):
    degrees = shapely.transform(
        BASIN, lambda xy: np.transpose(rasterio.warp.transform("EPSG:25832", "EPSG:4326", *xy.T))
    )
    (tmp_path / "a.geojson").write_text(shapely.to_geojson(degrees))
    (tmp_path / "b.geojson").write_text(shapely.to_geojson(BASIN))
    with pytest.raises(InputError, match=r"a.geojson: it is in longitudes and latitudes.*model.crs"):
        read_features(ShapeFile(file=tmp_path / "a.geojson"), "")
    assert (
        read_features(ShapeFile(file=tmp_path / "a.geojson"), "", "EPSG:25832").area().hausdorff_distance(BASIN) < 1e-3
    )
    assert read_features(ShapeFile(file=tmp_path / "a.geojson"), "", "local").area().equals(degrees)
    assert read_features(ShapeFile(file=tmp_path / "b.geojson"), "").crs is None


def test_layers_and_features_are_chosen_by_name(tmp_path):
    path, lines = tmp_path / "a.gpkg", [shapely.LineString([[0, 0], [0, length]]) for length in (1, 2)]
    write(path, [BASIN], layer="basin")
    write(path, lines, layer="Rivers", NAME=["Aa", "Berkel"], order=[1, 2])
    with pytest.raises(InputError, match="name one of its layers, basin, Rivers"):
        read_features(ShapeFile(file=path), "")
    assert read_features(ShapeFile(file=path, layer="rivers", where={"name": "berkel"}), "").course().length == 2
    assert read_features(ShapeFile(file=path, layer="rivers", where={"order": 1}), "").course().length == 1
    with pytest.raises(InputError, match="no attribute 'kind'; there are NAME, order"):
        read_features(ShapeFile(file=path, layer="rivers", where={"kind": 1}), "")


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.geojson"])
def test_a_file_of_another_format_is_not_given_to_gdal(tmp_path, name):
    write(tmp_path / "other.shp", [BASIN])
    source = f"<SrcDataSource>{tmp_path}/other.shp</SrcDataSource>"
    (tmp_path / name).write_text(
        f'<OGRVRTDataSource><OGRVRTLayer name="other">{source}</OGRVRTLayer></OGRVRTDataSource>'
    )
    with pytest.raises(InputError, match=f"{name}: this is no"):
        read_features(ShapeFile(file=tmp_path / name), "")


def test_damaged_and_unsuitable_files_are_named(tmp_path):
    source = write(tmp_path / "a.shp", [shapely.LineString([[0, 0], [1, 1]])])
    with pytest.raises(InputError, match=r"a.shp: it has no polygon"):
        read_features(source, "").area()
    with pytest.raises(InputError, match=r"a.shp: wells need one point"):
        read_features(source, "").points()
    (tmp_path / "a.shx").unlink()
    with pytest.raises(InputError, match=r"a.shp: .*shx file is missing"):
        read_features(source, "")
    (tmp_path / "a.json").write_text(json.dumps({"features": [{"geometry": None}]}))
    with pytest.raises(InputError, match=r"a.json: it has no shapes"):
        read_features(ShapeFile(file=tmp_path / "a.json"), "")


def test_named_lines_take_their_part_of_the_rim_or_run_inside(tmp_path):
    lines = {"south": [[200, 14], [600, 30]], "canal": [[500, -100], [520, 900]]}
    lines = {name: (ORIGIN + np.array(each)).tolist() for name, each in lines.items()}
    made = triangulated(OutlineMesh(outline=write(tmp_path / "a.shp", [BASIN]), size=100, boundaries=lines), None)
    lengths = {
        name: np.linalg.norm(np.diff(made.vertices[made.facets[tag]], axis=1), axis=2).sum()
        for name, tag in made.names.items()
    }
    expected = {"south": 400, "canal": 719, "outer": BASIN.exterior.length - 400, "holes": BASIN.interiors[0].length}
    assert lengths == pytest.approx(expected, abs=2)


def test_a_mesh_that_cannot_be_made_is_refused(tmp_path):
    apart = write(tmp_path / "a.shp", [BASIN, shapely.transform(BASIN, lambda xy: xy + 5000)])
    with pytest.raises(InputError, match="separate pieces"):
        triangulated(OutlineMesh(outline=apart), None)
    with pytest.raises(InputError, match="past the limit"):
        triangulated(OutlineMesh(radius=1e4, size=0.1), None)


@settings(max_examples=8)
@example(9900)
@given(st.integers(0, 10**6))
def test_any_tangle_of_rivers_and_wells_is_meshed(seed):
    random = np.random.default_rng(seed)
    turns = np.linspace(0, 2 * np.pi, random.integers(4, 400), endpoint=False)
    reach = 1000 + 200 * np.sin(3 * turns + seed) + random.normal(0, 5, len(turns))
    rim = ORIGIN + reach[:, None] * np.column_stack([np.cos(turns), np.sin(turns)])
    rivers = [shapely.LineString(ORIGIN + random.normal(0, 150, (30, 2)).cumsum(axis=0)) for _ in range(3)]
    rivers.append(
        shapely.LineString(rim[: len(rim) // 2] + random.normal(0, 10.0 ** random.uniform(-6, 1.5), (len(rim) // 2, 2)))
    )
    places = np.vstack([ORIGIN + random.normal(0, 300, (2, 2)), rivers[0].coords[1]])
    wells = np.column_stack([places[[0, 0, 1, 2]], [0.1, 0.2, 0.5, 0.1]])
    made = triangulated(OutlineMesh(outline=rim.tolist(), size=150), None, rivers, wells)
    assert flaw(made.vertices, made.cells) is None
    assert area_of(made) == pytest.approx(shapely.Polygon(rim).area, rel=5e-3)
