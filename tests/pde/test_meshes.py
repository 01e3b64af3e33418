"""Meshes as people make them, and as ParaView gets them."""

import meshio
import numpy as np
import pytest
from aquifers import TWIN, run
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import Delaunay
from support import ROOT, simulator

from parinv.base.errors import InputError
from parinv.job.execute import study_of
from parinv.pde.geometry import box
from parinv.pde.gmsh import read_gmsh
from parinv.pde.soundness import flaw

FAULTS = ROOT / "tests" / "faults"
SECTION = FAULTS / "mesh-vertical-section"


def test_doubled_nodes_are_refused():
    with pytest.raises(InputError, match=r"mesh\.msh: 7 node\(s\) are doubled"):
        study_of(FAULTS / "mesh-unmerged-seam" / "job.toml")


@pytest.mark.parametrize(("gap", "is_seam"), [(0, True), (-0.01, True), (1e-5, True), (0.01, False)])
def test_a_hanging_node_is_refused_and_a_slit_is_not(gap, is_seam):
    vertices = np.array([[0, 0], [0, 1], [-1, 0.5], [1, 0.5], [gap, 0.4]])
    cause = flaw(vertices, np.array([[0, 1, 2], [0, 3, 4], [4, 3, 1]]))
    assert "without sharing their nodes" in cause if is_seam else cause is None


def test_faces_with_crossed_diagonals_are_refused():
    vertices = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0.5, 0.5, 1], [0.5, 0.5, -1]])
    assert "without sharing" in flaw(vertices, np.array([[0, 1, 2, 4], [0, 2, 3, 4], [0, 1, 3, 5], [1, 2, 3, 5]]))


@settings(max_examples=20, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from([2, 3]), st.sampled_from([1, 1e-3]))
def test_a_sound_mesh_has_no_flaw_however_thin_and_far_away(seed, dimension, thickness):
    points = np.random.default_rng(seed).random((60, dimension))
    scale = 1000 * np.array([1, 1, thickness][-dimension:])
    assert flaw(5e6 + points * scale, Delaunay(points).simplices) is None
    regular = box([3] * dimension)
    assert flaw(5e6 + regular.vertices * scale, regular.cells) is None


def test_a_vertical_section_is_read(tmp_path):
    wells = simulator(study_of(SECTION / "job.toml")).made()
    x = wells.points[:, 0]
    assert wells.readings[0] == pytest.approx(20 - x / 10 + 0.01 * x * (100 - x))
    (tmp_path / "m.csv").write_text("x,z,m\n0,0,0\n100,0,0\n0,60,6\n100,60,6\n")
    study = study_of(SECTION / "job.toml", "truth.field=z/10", f"prior.mean={tmp_path / 'm.csv'}")
    assert simulator(study).truth["m"] == pytest.approx(simulator(study).domain.points[:, 1] / 10)
    assert simulator(study).fields["m"].prior.mean == pytest.approx(simulator(study).truth["m"])


@pytest.mark.parametrize("name", ["param_4.1.msh", "samename_dom_4.1.msh"])
def test_parametric_nodes_and_shared_names_are_read(name):
    geometry = read_gmsh(FAULTS / "gmsh" / name)
    corners = geometry.vertices[geometry.cells]
    assert np.abs(np.linalg.det(corners[:, 1:] - corners[:, :1])).sum() / 2 == pytest.approx(1)
    assert {name: len(geometry.facets[tag]) for name, tag in geometry.names.items()} == {"a b": 8, "two": 16}


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("version", ["2.2", "4.1"])
def test_each_format_gives_the_same_mesh_and_survives_damage(tmp_path, version, binary):
    path, expected = tmp_path / "saved.msh", read_gmsh(SECTION / "mesh.msh")
    with np.printoptions(legacy="1.25"):  # meshio writes the repr of numbers
        meshio.gmsh.write(path, meshio.read(SECTION / "mesh.msh"), version, binary)
    found = read_gmsh(path)
    assert found.names == expected.names
    assert found.vertices[found.cells] == pytest.approx(expected.vertices[expected.cells])
    assert found.vertices[found.facets[1]] == pytest.approx(expected.vertices[expected.facets[1]])
    data, generator, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(40):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[generator.integers(len(data), size=3)] = generator.choice(list(b"-9 \n\xff\0"), 3)
        path.write_bytes(damaged.tobytes())
        try:
            read_gmsh(path)
        except InputError:
            refused += 1
    assert refused > 20  # the others have a changed digit that no reader could notice


@pytest.mark.parametrize("cells", [[3, 2], [3, 2, 2]])
def test_paraview_gets_elements_of_positive_volume(tmp_path, cells):
    run("simulate", tmp_path, *TWIN, f"model.mesh.cells={cells}", "forcing={}")
    mesh = meshio.read(tmp_path / "out" / "field.xdmf")
    corners = mesh.points[mesh.cells[0].data]
    volumes = np.linalg.det(corners[:, 1:] - corners[:, :1]) / (2 if len(cells) == 2 else 6)
    assert volumes == pytest.approx(1 / len(volumes))
