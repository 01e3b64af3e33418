"""What a command produces."""

import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike, NDArray

from parinv.base.notes import Note
from parinv.report.findings import worded


@dataclass(repr=False)
class Result:
    """Everything goes into result.h5. The first rank's values count, except in `divided`."""

    summary: dict[str, Any] = field(default_factory=dict)
    """Also summary.json. Its `status` decides the exit status."""
    arrays: dict[str, ArrayLike] = field(default_factory=dict)
    divided: dict[str, NDArray[Any]] = field(default_factory=dict)
    """Arrays whose rows are spread over the ranks that share a mesh."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """Each also NAME.csv."""
    texts: dict[str, str] = field(default_factory=dict)
    """Each also a file of that name."""
    files: dict[str, bytes] = field(default_factory=dict)
    """Only files of those names."""
    notes: list[Note] = field(default_factory=list)
    """What there is to tell the user, the answer first."""

    def note(self, name: str, /, **facts: Any) -> None:
        self.notes.append(Note(name, facts))

    def lead(self, name: str, /, **facts: Any) -> None:
        """A note that goes before all others."""
        self.notes.append(Note(name, facts, leads=True))

    @property
    def findings(self) -> list[str]:
        """The notes, in plain sentences."""
        return worded(self.notes)

    def __repr__(self) -> str:
        return "\n".join(self.findings)

    def absorb(self, other: "Result", term: int = 0) -> None:
        """Take in another's contents. Those of a later `term` get its number, where their names are taken."""
        for part in ("summary", "arrays", "divided", "tables", "texts", "files"):
            own, theirs = getattr(self, part), getattr(other, part)
            taken = {_stem(name) for name in own} if term else set()
            for name, value in theirs.items():
                stem = _stem(name)
                own[f"{stem}_{term + 1}{name[len(stem) :]}" if stem in taken else name] = value
        self.notes += other.notes

    @property
    def exit_status(self) -> int:
        return {"converged": 0, "done": 0, "failed": 1}.get(self.summary["status"], 3)


def _stem(name: str) -> str:
    """A group of arrays, or a file without its suffix."""
    return re.split(r"[/.]", name)[0]
