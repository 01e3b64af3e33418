"""What a run has worked out so far, in a file from which any layout can continue.

A resumed study starts again from the top. Each named stage that it had finished returns at once, and the fit that it
was in the middle of goes on from its best point. Of a checkpoint that other code wrote, only the best point is kept.
"""

import io
import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from parinv.base.atomic import writing
from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import Layout, on_root, together
from parinv.storage import checksum
from parinv.storage.fingerprint import Fingerprint
from parinv.storage.hdf5 import put, write_hdf5
from parinv.storage.migration import migrated
from parinv.stored import CHECKPOINT, NEXT_CHECKPOINT, open_versioned, values_of

Arrays = dict[str, NDArray[Any]]
Keys = NDArray[np.uint64]

FORMAT_VERSION = 2
FORMER = "former best point"
"""The stage that holds the last fit of other code. It is only ever a start."""
ROUGH = "rough"
"""An array that marks the stage of a fit whose point is no estimate."""

_SHARE_OF_TIME = 0.03
"""How much of a run may go on writing checkpoints."""
_ROWS_AT_ONCE = 2**20


class Changed(InputError):
    """The checkpoint is that of another job, or of other data."""


@dataclass
class Stage:
    arrays: Arrays
    """Those of a fit include its `point` and, if it names them, its `parameter_names` and `parameter_values`."""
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
    """All ranks call every method.

    A run that does not simply continue the folder's checkpoint writes its own beside it, until it has a result.
    """

    def __init__(self, folder: Path, layout: Layout, fingerprint: Fingerprint) -> None:
        self.folder, self._layout, self._fingerprint = folder, layout, fingerprint
        taken = on_root(layout.world, (folder / CHECKPOINT).exists)
        self.path = folder / (NEXT_CHECKPOINT if taken else CHECKPOINT)
        self.has_advanced = False
        """Whether this run has added to it."""
        self._is_saved = taken
        self._stages: dict[str, Stage] = {}
        self._keys: Keys | None = None
        self._source: Path | bytes = self.path
        self._unread: dict[str, int] = {}
        """Stages whose divided arrays are still in the source, because the mesh that gives the keys comes later."""
        self._due = 0.0

    def load(self, folder: Path) -> bool:
        """The newest checkpoint there that is this job's. False if there is none at all."""
        candidates = [folder / NEXT_CHECKPOINT, folder / CHECKPOINT]
        refusals = []
        for path in on_root(self._layout.world, lambda: list(filter(Path.exists, candidates))):
            try:
                self._load(path)
                return True
            except Changed as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]
        return False

    def _load(self, path: Path) -> None:
        self._source = on_root(self._layout.world, lambda: _verified(path))
        is_same_code, self._stages, self._unread = on_root(self._layout.world, lambda: self._contents(path))
        if is_same_code and path.parent == self.folder:
            self.path = path

    def _contents(self, path: Path) -> tuple[bool, dict[str, Stage], dict[str, int]]:
        with self._opened() as file:
            earlier = Fingerprint(**json.loads(file["fingerprint"][()]))
            if changed := self._fingerprint.changes_since(earlier):
                raise Changed(
                    f"{path.resolve()}: the job or its data have changed since this was written, at "
                    f"{', '.join(changed[:8])}; undo the change, or start afresh with another --out"
                )
            numbers = {name: number for number, name in enumerate(values_of(file["stages"]).tolist())}
            if not (is_same_code := earlier.code == self._fingerprint.code):
                fits = [number for number in numbers.values() if _holds_best_point(file, number)]
                numbers = {FORMER: fits[-1]} if fits else {}
            stages = {
                name: Stage({key: values_of(data) for key, data in file.get(f"{number}", {}).items()})
                for name, number in numbers.items()
            }
            return is_same_code, stages, numbers if "keys" in file else {}

    def _opened(self) -> h5py.File:
        if isinstance(self._source, bytes):
            return h5py.File(io.BytesIO(self._source), "r")
        return open_versioned(self._source, FORMAT_VERSION)

    def divide_by(self, keys: Keys) -> None:
        """The first group reads for all."""
        self._keys, layout = keys, self._layout
        numbers, self._unread = self._unread, {}
        if not numbers:
            return
        with together(layout.world):
            shares = self._shares(keys, numbers) if layout.across.rank == 0 else None
        for name, share in layout.across.bcast(shares).items():
            self._stages[name].divided = share

    def _shares(self, keys: Keys, numbers: dict[str, int]) -> dict[str, dict[str, Array]]:
        with self._opened() as file:
            rows = _rows_of(keys, file["keys"])
            if (rows < 0).any() and list(numbers) != [FORMER]:
                raise InputError(f"{self.path.resolve()}: it was written for another mesh")
            return {
                name: {key: _pick(data, rows) for key, data in file.get(f"divided/{number}", {}).items()}
                for name, number in numbers.items()
            }

    def get(self, name: str) -> Stage | None:
        return self._stages.get(name)

    def put(self, name: str, stage: Stage) -> None:
        names = list(self._stages)
        for stale in names[names.index(name) :] if name in names else ():
            del self._stages[stale]
        self._stages[name] = stage
        self.has_advanced, self._is_saved = True, False

    def save(self, only_if_due: bool = False) -> None:
        started = time.monotonic()
        if self._is_saved or self._unread or (only_if_due and self._layout.world.bcast(started < self._due)):
            return

        def fill(file: h5py.File) -> None:
            file["fingerprint"] = json.dumps(vars(self._fingerprint))
            put(file, "stages", np.array(list(self._stages), dtype=str))
            for number, stage in enumerate(self._stages.values()):
                for key, values in stage.arrays.items():
                    put(file, f"{number}/{key}", values)

        divided: Arrays = {} if self._keys is None else {"keys": self._keys}
        for number, stage in enumerate(self._stages.values()):
            divided |= {f"divided/{number}/{key}": values for key, values in stage.divided.items()}
        write_hdf5(self.path, self._layout, fill, divided, FORMAT_VERSION, sealed=True)
        self._is_saved, self._due = True, started + (time.monotonic() - started) / _SHARE_OF_TIME

    def promote(self) -> None:
        """Take the place of the earlier checkpoint, now that the earlier result has been replaced."""

        def move() -> None:
            with writing(self.folder / CHECKPOINT):
                if self.path.exists():
                    self.path.replace(self.folder / CHECKPOINT)

        on_root(self._layout.world, move)


def _verified(path: Path) -> Path | bytes:
    """What may safely be given to HDF5."""
    try:
        if checksum.is_intact(path):
            return path
        if checksum.is_unsealed(path) and (contents := migrated(path)):
            return contents
    except OSError as error:
        raise InputError(f"{path.resolve()}: {error.strerror}") from None
    raise InputError(
        f"{path.resolve()}: this checkpoint is damaged; restore it from a copy, or remove it and give --overwrite"
    )


def _holds_best_point(file: h5py.File, number: int) -> bool:
    places = [f"{number}/point", f"{number}/parameter_values", f"divided/{number}/point"]
    return any(place in file for place in places) and f"{number}/{ROUGH}" not in file


def _rows_of(keys: Keys, stored: h5py.Dataset) -> NDArray[np.intp]:
    rows = np.full(len(keys), -1)
    for start in range(0, len(stored), _ROWS_AT_ONCE):
        _, ours, theirs = np.intersect1d(keys, stored[start : start + _ROWS_AT_ONCE], return_indices=True)
        rows[ours] = start + theirs
    return rows


def _pick(stored: h5py.Dataset, rows: NDArray[np.intp]) -> Array:
    values = np.zeros((len(rows), *stored.shape[1:]))
    for start in range(0, len(stored), _ROWS_AT_ONCE):
        here = (rows >= start) & (rows < start + _ROWS_AT_ONCE)
        values[here] = stored[start : start + _ROWS_AT_ONCE][rows[here] - start]
    return values
