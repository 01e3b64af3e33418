"""A user's table with its readings taken out, so that others can be written in their places."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from parinv.base.chain import Array
from parinv.data.tables import Table

Indices = NDArray[np.integer]


@dataclass(frozen=True)
class Form:
    """Its cells for readings are numbered down each column in turn."""

    labels: pd.DataFrame
    """The columns that say where and when, by their positions."""
    blanks: Sequence[int]
    """The positions of the columns for readings."""
    titles: Sequence[str]
    factors: Array
    """The reading that 1 in each of those columns stands for."""

    @classmethod
    def of(cls, table: Table, labels: Mapping[int, ArrayLike], blanks: Sequence[int], factors: Array) -> Self:
        return cls(pd.DataFrame(labels), blanks, table.names, factors.reshape(-1, 1))

    @property
    def size(self) -> int:
        return len(self.labels) * len(self.blanks)

    def filled(self, cells: Indices, values: Array) -> pd.DataFrame:
        """The rows that hold any of these cells."""
        readings = np.full((len(self.blanks), len(self.labels)), np.nan)
        readings.flat[cells] = values
        columns = pd.DataFrame((readings / self.factors).T, columns=self.blanks)
        table = pd.concat([self.labels, columns], axis=1).sort_index(axis=1).iloc[np.unique(cells % len(self.labels))]
        return table.rename(columns=lambda position: self.titles[position]).reset_index(drop=True)
