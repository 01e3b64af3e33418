"""HDF5 files that one rank writes, taking divided arrays from the others one piece at a time."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from mpi4py import MPI
from numpy.typing import NDArray

from parinv.base.atomic import replacing
from parinv.base.parallel import Layout, together
from parinv.storage import checksum


def write_hdf5(
    path: Path,
    layout: Layout,
    fill: Callable[[h5py.File], None],
    divided: Mapping[str, NDArray[Any]],
    version: int,
    sealed: bool = False,
) -> None:
    """Write atomically what `fill` puts in the file, and the `divided` arrays, whose rows are spread over a group."""
    with together(layout.world):
        if layout.across.rank > 0:
            return
        pieces = _pieces(divided, layout.within)
        try:
            if layout.within.rank == 0:
                # Through a Python file, a full disk is an OSError, and HDF5 is left with nothing half open.
                with replacing(path) as temporary, temporary.open("w+b") as raw:
                    with h5py.File(raw, "w", userblock_size=checksum.BLOCK if sealed else None) as file:
                        file.attrs["format_version"] = version
                        fill(file)
                        for name, rows, start, piece in pieces:
                            dataset = file.require_dataset(name, (rows, *piece.shape[1:]), piece.dtype)
                            dataset[start : start + len(piece)] = piece
                    if sealed:
                        checksum.seal(raw)
        finally:
            for _ in pieces:  # after a failure too, so that no sender waits
                pass


def put(group: h5py.Group, name: str, values: Any) -> None:
    """HDF5 has no dates, so they are ISO text, marked by an attribute that holds their zone if they have one."""
    array = np.asarray(values)
    if array.dtype.kind in "MOU":
        array = np.where(pd.isna(array), "", array.astype(str)).astype(h5py.string_dtype())
    dataset = group.create_dataset(name, data=array)
    if pd.api.types.is_datetime64_any_dtype(values):
        dataset.attrs["dates"] = str(getattr(values.dtype, "tz", ""))


def _pieces(divided: Mapping[str, NDArray[Any]], comm: MPI.Comm) -> Iterator[tuple[str, int, int, NDArray[Any]]]:
    """On the first rank, each piece with its array's name and length and its first row. The other ranks send."""
    for name, own in divided.items():
        starts = np.cumsum([0, *comm.allgather(len(own))]).tolist()
        if comm.rank > 0:
            comm.ssend(own, 0)
            continue
        for source in range(comm.size):
            yield name, starts[-1], starts[source], comm.recv(source=source) if source else own
