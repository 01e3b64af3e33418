"""What a model's declaration holds beside its equations: the layout of its record, and the rules for its values."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from parinv.grid.unit import Blocks

ROLES = ("machine", "exciter", "governor", "stabiliser", "electrical", "plant")
"""A converter is a "machine" with an "electrical" and a "plant" control. Earlier roles have the short names."""

_MARKS = "!+?=#~"


@dataclass(frozen=True)
class DeviceModel:
    role: str
    declare: Callable[[Blocks], None]
    record: str
    """Its values, in the order of the file, with these marks:

    ! positive        ? 0 changes the equations        # one of its `codes`
    + not negative    = only 0 is supported            ~ it has no effect
    """
    lacks: tuple[str, ...] = ()
    """Parameters of its declaration that are always 0."""
    needs: str = ""
    """Pairs such as KF/TF, of which the second may be 0 only if the first is."""
    codes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @cached_property
    def layout(self) -> list[str]:
        return self.marked("")

    @cached_property
    def parameters(self) -> list[str]:
        """The values that a job can set or fit."""
        return [word.rstrip(_MARKS) for word in self.record.split() if not set(word) & set("=#~")]

    def marked(self, mark: str) -> list[str]:
        return [word.rstrip(_MARKS) for word in self.record.split() if mark in word]
