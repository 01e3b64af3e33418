import pytest

from parinv.base.errors import InputError
from parinv.pde.gmsh import read_gmsh


def square(path, zones):
    """Two surfaces of one triangle. The bottom is in groups 11 and 12, the right in 12 (reversed), the top in none."""
    box = "0 0 0 1 1 0"
    path.write_text(
        f"$MeshFormat\n4.1 0 8\n$EndMeshFormat\n$Entities\n0 3 2 0\n1 {box} 2 11 12 0\n2 {box} 1 -12 0\n3 {box} 0 0\n"
        f"1 {box} {zones[0]} 0\n2 {box} {zones[1]} 0\n$EndEntities\n"
        "$Nodes\n1 4 1 4\n2 1 0 4\n1\n2\n3\n4\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n$EndNodes\n"
        "$Elements\n5 5 1 5\n1 1 1 1\n1 1 2\n1 2 1 1\n2 2 3\n1 3 1 1\n3 3 4\n2 1 2 1\n4 1 2 3\n2 2 2 1\n5 1 3 4\n"
        "$EndElements\n"
    )
    return path


@pytest.mark.parametrize("zones", [("0", "0"), ("1 1", "2 1 2")])
def test_groups_may_overlap_and_elements_may_have_none(tmp_path, zones):
    geometry = read_gmsh(square(tmp_path / "square.msh", zones))
    assert geometry.cells.tolist() == [[0, 1, 2], [0, 2, 3]]
    assert {tag: sides.tolist() for tag, sides in geometry.facets.items()} == {11: [[0, 1]], 12: [[0, 1], [1, 2]]}


def test_a_domain_that_is_only_partly_in_a_group_is_ambiguous(tmp_path):
    with pytest.raises(InputError, match="only part of the mesh"):
        read_gmsh(square(tmp_path / "square.msh", ("1 1", "0")))


def test_a_file_cut_anywhere_is_explained(tmp_path):
    path = square(tmp_path / "square.msh", ("0", "0"))
    text = path.read_text()
    for length in range(text.index("4\n$EndElements")):
        path.write_text(text[:length])
        with pytest.raises(InputError, match="cannot be read as a Gmsh mesh"):
            read_gmsh(path)


def test_version_2_saved_with_all_elements_is_explained(tmp_path):
    (tmp_path / "all.msh").write_text(
        '$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$PhysicalNames\n1\n1 1 "river"\n$EndPhysicalNames\n'
        "$Nodes\n3\n1 0 0 0\n2 1 0 0\n3 0 1 0\n$EndNodes\n$Elements\n2\n1 1 2 0 1 1 2\n2 2 2 0 1 1 2 3\n$EndElements\n"
    )
    with pytest.raises(InputError, match="save it as 4"):
        read_gmsh(tmp_path / "all.msh")
