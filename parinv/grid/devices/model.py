"""What a model's declaration holds beside its equations: the layout of its record, and the rules for its values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from parinv.grid.unit import Blocks

ROLES = ("machine", "exciter", "governor", "stabiliser", "electrical", "plant")
"""A converter is a "machine" with an "electrical" and a "plant" control. Earlier roles have the short names."""

_MARKS = "!+?=#~@"


@dataclass(frozen=True)
class DeviceModel:
    role: str
    declare: Callable[[Blocks], None]
    record: str
    """Its values, in the order of the file, with these marks:

    ! positive        ? 0 changes the equations    # one of its `codes`    ~ it has no effect, and is not read
    + not negative    = only 0 is supported        @ another bus to measure at, for which its own stands in
    """
    lacks: tuple[str, ...] = ()
    """Parameters of its declaration that are always 0."""
    needs: str = ""
    """Pairs such as KF/TF, of which the second may be 0 only if the first is."""
    drops: str = ""
    """Pairs of a lead and a lag, such as T2/T1. With no lag, the lead is left out and the run says so."""
    codes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    fault: Callable[[Mapping[str, float]], str | None] | None = None
    """What else is wrong with a record's values."""
    spare: int = 0
    """How many further values other programs write. They are left out, and the run says so."""

    @cached_property
    def layout(self) -> list[str]:
        return self.marked("")

    @cached_property
    def parameters(self) -> list[str]:
        """The values that a job can set or fit."""
        return [word.rstrip(_MARKS) for word in self.record.split() if not set(word) & set("=#~@")]

    def marked(self, mark: str) -> list[str]:
        return [word.rstrip(_MARKS) for word in self.record.split() if mark in word]
