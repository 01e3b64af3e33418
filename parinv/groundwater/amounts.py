"""An aquifer's numbers, formulas, maps and guesses, on its mesh."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.base.parallel import together
from parinv.inference.guesses import Guess, Guesses, stated
from parinv.pde.domain import Domain
from parinv.pde.geometry import Source, show
from parinv.pde.profiles import named_unknown, profile
from parinv.pde.settings import FieldFile


@dataclass
class Amounts:
    domain: Domain
    guesses: Guesses
    crs: str | None
    fields: Collection[str] = ()
    """The problem's, by name."""
    starts: dict[str, float] = field(default_factory=dict)
    """Of the guesses that it has met."""

    def name(self, key: str, given: Any) -> str | None:
        """Of the scalar that stands for it, if one does."""
        name = named_unknown(self.guesses.resolved(key, given, is_statistic=False))
        if name and isinstance(given, Guess):
            self.starts[name] = stated(given)
        return name

    def at(
        self, key: str, given: Any, points: Array, curve: Array | None = None, is_size: bool = False
    ) -> tuple[Array, str | None]:
        """Its values as stated, and the scalar that stands for them. `curve` is where alone it need be defined."""
        if is_size and isinstance(given, Guess) and given.std:
            raise InputError(f"{key}: it cannot be negative, so give a factor in place of std")
        name = self.name(key, given)
        if name and not isinstance(given, Guess):
            return np.full(len(points), float(is_size)), name
        with together(self.domain.comm):
            values = self.source(key, stated(given), curve)(points)
            if is_size and (values < 0).any():
                raise InputError(f"{key}: it is negative at {show(points[values.argmin()])}")
        return values, name

    def source(self, key: str, given: Any, curve: Array | None = None) -> Source:
        """No title of a column makes it a logarithm, as that of a prior's mean would."""
        if isinstance(given, FieldFile) and given.log is None:
            given = given.model_copy(update={"log": False})
        return profile(given, self.domain.axes, key, curve)
