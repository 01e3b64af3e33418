"""Facts that a run leaves for its user. The report puts them into words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Note:
    name: str
    """The file in `report/wording/` and the macro there, as in "fit.verdict"."""
    facts: Mapping[str, Any]
    leads: bool = False
