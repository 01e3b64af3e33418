"""A case of a sweep, and what has become of it."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parinv.base.atomic import replacing, writing
from parinv.storage.folder import Busy, Folder
from parinv.stored import SUMMARY, Stored

FAILURE = "failure.txt"
STARTS = ".starts"
"""In a case's folder: a line for each start that has not ended. One that outlives its process tells of a death."""
_DIED = "its process was killed while it ran, perhaps for want of memory or processor time"


@dataclass(frozen=True)
class Case:
    out: Path
    """The sweep's folder."""
    number: int
    values: dict[str, Any]
    """What it changes, as sweep.csv shows it."""
    name: str = ""
    """Of its folder, from `out`."""
    invalid: str = ""
    """Why its job was refused, if it has no folder."""
    max_iterations: int = 0
    earlier: str = ""
    """The name of a folder with its result from other code or data."""

    @property
    def folder(self) -> Path:
        assert self.name
        return self.out / self.name

    @property
    def title(self) -> str:
        return str(self.values.get("label") or ", ".join(f"{key} = {value}" for key, value in self.values.items()))

    @property
    def open_starts(self) -> int:
        try:
            return 0 if self.invalid else len((self.folder / STARTS).read_bytes())
        except FileNotFoundError:
            return 0

    def outcome(self) -> dict[str, Any]:
        if self.invalid:
            return _failed(self.invalid)
        with suppress(FileNotFoundError):
            return _failed((self.folder / FAILURE).read_text(encoding="utf-8").splitlines()[-1])
        with suppress(FileNotFoundError):
            return json.loads((self.folder / SUMMARY).read_text(encoding="utf-8"))
        return {"status": "missing"}

    def is_due(self) -> bool:
        status = self.outcome()["status"]
        if status == "iteration limit":
            return self.max_iterations > Stored(self.folder).job["optimiser"]["max_iterations"]
        return not self.invalid and status in ("missing", "stopped", "failed")

    def record_start(self) -> None:
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with Folder(self.folder), (self.folder / STARTS).open("ab") as starts:
                starts.write(b"\n")

    def record_end(self, failure: str) -> None:
        with writing(self.folder):
            (self.folder / FAILURE).unlink(missing_ok=True)
            (self.folder / STARTS).unlink(missing_ok=True)
        if failure:
            self._record_failure(failure)

    def record_deaths(self) -> int:
        """How often in a row its process has died. If it has, the case now counts as failed."""
        if not self.open_starts:
            return 0
        with suppress(Busy), Folder(self.folder):
            if deaths := self.open_starts:  # it may have ended meanwhile
                self._record_failure(_DIED)
            return deaths
        return 0

    def _record_failure(self, message: str) -> None:
        with replacing(self.folder / FAILURE) as path:
            path.write_text(message + "\n", encoding="utf-8")


def _failed(message: str) -> dict[str, Any]:
    return {"status": "failed", "error": message.removeprefix("parinv: ")}
