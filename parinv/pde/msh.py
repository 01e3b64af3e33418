"""The sections of a Gmsh file, as they stand in it.

meshio reads version 2.2. No public reader serves for 4.1: meshio's and PETSc's both refuse parametric nodes, and keep
one name for a curve and a surface that share it.
"""

import contextlib
import io
import re
from pathlib import Path
from string import digits
from typing import NamedTuple

import meshio.gmsh
import numpy as np
from numpy.typing import DTypeLike, NDArray

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.tables import check_size
from parinv.pde.geometry import Indices

MAX_FILE_BYTES = 2**33

_CORNERS = {"vertex": 1, "line": 2, "triangle": 3, "quad": 4, "tetra": 4, "pyramid": 5, "wedge": 6, "hexahedron": 8}


class Elements(NamedTuple):
    """Of one shape, and in the same physical groups."""

    shape: str
    dimension: int
    corners: Indices
    groups: list[int]


class MeshFile(NamedTuple):
    points: Array
    blocks: list[Elements]
    names: dict[tuple[int, str], int]
    """The tag of each group, by its dimension and name."""


def read_msh(path: Path) -> MeshFile:
    check_size(path, MAX_FILE_BYTES)
    try:
        data = path.read_bytes()
        header = re.search(rb"\$MeshFormat\s+(2\S*|4\.1) +([01]) +([48])\s", data)
        if not header:
            raise ValueError("it has no $MeshFormat of a known version")
        if header[1] == b"4.1":
            points, blocks = _version_4(data, is_text=header[2] == b"0", size_bytes=int(header[3]))
        else:
            points, blocks = _version_2(path, data)
        named = re.findall(r'(\d) +(\d+) +"(.*)"', _section(data, "PhysicalNames").decode(errors="replace"))
        return MeshFile(points, blocks, {(int(dimension), name): int(tag) for dimension, tag, name in named})
    except Exception as error:  # meshio lets whatever its parser meets escape
        cause = f" ({error})" if str(error) else ""
        raise InputError(f"{path}: it cannot be read as a Gmsh mesh{cause}; save it as version 4.1") from None


def _section(data: bytes, name: str) -> bytes:
    """Empty if the file has none."""
    start = re.search(rf"\${name}[ \r]*\n".encode(), data)
    if not start:
        return b""
    end = data.find(f"$End{name}".encode(), start.end())
    if end < 0:
        raise ValueError(f"it ends early, in ${name}")
    return data[start.end() : end]


def _shape_and_nodes(kind: str) -> tuple[str, int]:
    """meshio names elements of higher order by their count of nodes too, as in triangle6."""
    shape = kind.rstrip(digits)
    return shape, int(kind.removeprefix(shape) or _CORNERS[shape])


def _version_2(path: Path, data: bytes) -> tuple[Array, list[Elements]]:
    """It repeats an element for each group that it is in. Group 0 is no boundary, but may be a zone."""
    if not (_section(data, "Nodes") and _section(data, "Elements")):
        raise ValueError("it has no plain $Nodes, or no $Elements")
    with contextlib.redirect_stderr(io.StringIO()):
        mesh = meshio.gmsh.read(path)
    tags = mesh.cell_data.get("gmsh:physical") or [np.zeros(len(cells), int) for cells in mesh.cells]
    blocks = []
    for cells, own in zip(mesh.cells, tags, strict=True):
        shape, nodes = _shape_and_nodes(cells.type)
        if cells.data.shape[1] != nodes or cells.data.min() < 0:
            raise ValueError("an element lacks a node")
        corners = cells.data[:, : _CORNERS[shape]]
        blocks += [Elements(shape, cells.dim, corners[own == tag], [int(tag)]) for tag in np.unique(own)]
    return mesh.points, blocks


class _Numbers:
    """The numbers of a section, to be taken in turn. Text and binary files have the same ones in the same order."""

    def __init__(self, section: bytes, is_text: bool, size_bytes: int) -> None:
        self._rest = np.fromstring(section, sep=" ") if is_text else np.frombuffer(section, np.uint8)
        self._is_text, self._size_type = is_text, f"i{size_bytes}"

    def take(self, dtype: DTypeLike, count: int) -> NDArray:
        length = int(count) * (1 if self._is_text else np.dtype(dtype).itemsize)
        if not 0 <= length <= len(self._rest):
            raise ValueError("a section ends early")
        taken, self._rest = self._rest[:length], self._rest[length:]
        with np.errstate(invalid="raise"):
            return taken.astype(dtype) if self._is_text else taken.view(dtype)

    def sizes(self, count: int) -> Indices:
        return self.take(self._size_type, count)

    def size(self) -> int:
        return int(self.sizes(1)[0])

    def tags(self, count: int) -> list[int]:
        return self.take(np.int32, count).tolist()


def _version_4(data: bytes, is_text: bool, size_bytes: int) -> tuple[Array, list[Elements]]:
    if _section(data, "PartitionedEntities"):
        raise ValueError("it is partitioned, which parinv does by itself")
    entities, nodes, elements = (_section(data, name) for name in ("Entities", "Nodes", "Elements"))
    if not (nodes and elements):
        raise ValueError("it has no $Nodes, or no $Elements")
    groups = _groups(_Numbers(entities, is_text, size_bytes)) if entities else {}
    labels, points = _nodes(_Numbers(nodes, is_text, size_bytes))
    numbers, blocks = _Numbers(elements, is_text, size_bytes), []
    block_count, element_count, _, _ = numbers.sizes(4)
    for _ in range(block_count):
        (dimension, entity, kind), count = numbers.tags(3), numbers.size()
        shape, width = _shape_and_nodes(meshio.gmsh.gmsh_to_meshio_type[kind])
        given = numbers.sizes(count * (1 + width)).reshape(count, 1 + width)[:, 1 : 1 + _CORNERS[shape]]
        corners = np.searchsorted(labels, given).clip(max=len(labels) - 1)
        if (labels[corners] != given).any():
            raise ValueError("an element lacks a node")
        if count:
            blocks.append(Elements(shape, dimension, corners, groups.get((dimension, entity), [])))
    if sum(len(block.corners) for block in blocks) != element_count:
        raise ValueError("it has another number of elements than it states")
    return points, blocks


def _groups(numbers: _Numbers) -> dict[tuple[int, int], list[int]]:
    """The physical groups of each entity, by its dimension and tag."""
    groups = {}
    for dimension, count in enumerate(numbers.sizes(4)):
        for _ in range(count):
            [entity] = numbers.tags(1)
            numbers.take(float, 6 if dimension else 3)  # where it is
            groups[dimension, entity] = [abs(tag) for tag in numbers.tags(numbers.size())]
            if dimension:
                numbers.tags(numbers.size())  # what bounds it
    return groups


def _nodes(numbers: _Numbers) -> tuple[Indices, Array]:
    """Their labels, in rising order, and their positions."""
    labels, points = [], []
    for _ in range(numbers.sizes(4)[0]):
        (dimension, _, parametric), count = numbers.tags(3), numbers.size()
        width = 3 + dimension if parametric else 3
        labels.append(numbers.sizes(count))
        points.append(numbers.take(float, count * width).reshape(count, width)[:, :3])
    ordered, rows = np.unique(np.concatenate(labels), return_index=True)
    return ordered, np.concatenate(points)[rows]
