"""What a run has worked out so far, in a file from which any layout can continue.

A resumed study starts again from the top. Each named stage that it had finished returns at once, and the fit that it
was in the middle of goes on from its best point.
"""

import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from parinv.chain import Array
from parinv.errors import InputError
from parinv.job.hdf5 import put, write_hdf5
from parinv.parallel import Layout, together
from parinv.stored import open_versioned, values_of

Arrays = dict[str, NDArray[Any]]
Keys = NDArray[np.uint64]

_SHARE_OF_TIME = 0.03
"""How much of a run may go on writing checkpoints."""
_ROWS_AT_ONCE = 2**20


@dataclass
class Stage:
    arrays: Arrays
    divided: dict[str, Array] = field(default_factory=dict)
    """Each with a value for each of this rank's keys."""


class Checkpoint:
    """This one keeps nothing, for a run that has no output folder."""

    def divide_by(self, keys: Keys) -> None:
        """Name this rank's share of divided arrays, and read that share."""

    def get(self, name: str) -> Stage | None:
        return None

    def put(self, name: str, stage: Stage) -> None:
        """The stages after this one built on what it was before, and are dropped."""

    def save(self, only_if_due: bool = False) -> None:
        pass


class CheckpointFile(Checkpoint):
    """All ranks call every method."""

    def __init__(self, path: Path, layout: Layout, fingerprint: dict[str, str]) -> None:
        self.path, self._layout, self._fingerprint = path, layout, fingerprint
        self._stages: dict[str, Stage] = {}
        self._keys: Keys | None = None
        self._unread: list[str] = []
        """Stages whose divided arrays are still in the file, because the mesh that gives the keys comes later."""
        self._due = 0.0

    def load(self) -> None:
        with together(self._layout.world), open_versioned(self.path) as file:
            earlier = json.loads(file["fingerprint"][()])
            changed = sorted({key for key, _ in earlier.items() ^ self._fingerprint.items()})
            if changed:
                raise InputError(
                    f"{self.path.resolve()}: the job or its data have changed since this was written, at "
                    f"{', '.join(changed[:8])}; undo the change, or start afresh with another --out"
                )
            for number, name in enumerate(values_of(file["stages"]).tolist()):
                self._stages[name] = Stage({key: values_of(data) for key, data in file.get(f"{number}", {}).items()})
            self._unread = list(self._stages) if "keys" in file else []

    def divide_by(self, keys: Keys) -> None:
        self._keys = keys
        names, self._unread = self._unread, []
        if not names:
            return
        with together(self._layout.world), open_versioned(self.path) as file:
            rows = _rows_of(keys, file["keys"])
            if (rows < 0).any():
                raise InputError(f"{self.path.resolve()}: it was written for another mesh")
            for number, name in enumerate(names):
                self._stages[name].divided = {
                    key: _pick(data, rows) for key, data in file.get(f"divided/{number}", {}).items()
                }

    def get(self, name: str) -> Stage | None:
        return self._stages.get(name)

    def put(self, name: str, stage: Stage) -> None:
        names = list(self._stages)
        for stale in names[names.index(name) :] if name in names else ():
            del self._stages[stale]
        self._stages[name] = stage

    def save(self, only_if_due: bool = False) -> None:
        started = time.monotonic()
        if self._unread or (only_if_due and self._layout.world.bcast(started < self._due)):
            return

        def fill(file: h5py.File) -> None:
            file["fingerprint"] = json.dumps(self._fingerprint)
            put(file, "stages", np.array(list(self._stages), dtype=str))
            for number, stage in enumerate(self._stages.values()):
                for key, values in stage.arrays.items():
                    put(file, f"{number}/{key}", values)

        divided: Arrays = {} if self._keys is None else {"keys": self._keys}
        for number, stage in enumerate(self._stages.values()):
            divided |= {f"divided/{number}/{key}": values for key, values in stage.divided.items()}
        write_hdf5(self.path, self._layout, fill, divided)
        self._due = started + (time.monotonic() - started) / _SHARE_OF_TIME


def _rows_of(keys: Keys, stored: h5py.Dataset) -> NDArray[np.intp]:
    rows = np.full(len(keys), -1)
    for start in range(0, len(stored), _ROWS_AT_ONCE):
        _, ours, theirs = np.intersect1d(keys, stored[start : start + _ROWS_AT_ONCE], return_indices=True)
        rows[ours] = start + theirs
    return rows


def _pick(stored: h5py.Dataset, rows: NDArray[np.intp]) -> Array:
    values = np.empty((len(rows), *stored.shape[1:]))
    for start in range(0, len(stored), _ROWS_AT_ONCE):
        here = (rows >= start) & (rows < start + _ROWS_AT_ONCE)
        values[here] = stored[start : start + _ROWS_AT_ONCE][rows[here] - start]
    return values
