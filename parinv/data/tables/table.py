"""The cells of a table, as names and numbers."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from parinv.base.chain import Array
from parinv.base.errors import InputError
from parinv.data.tables.units import bare, stated_unit

_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_NO_DATA = (-999.0, -9999.0, -99999.0)
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+"
_SPACED_THOUSANDS = "(?<=\\d)[ '\u00a0\u202f](?=\\d{3}\\b)"
_NUMERAL = re.compile(r"[+−(-]?[.,]?\d(?!/[^\W\d])|=")
"""How a number, a date or a formula starts, and the unit 1/s does not."""
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|mean|average)( .*)?|(sum|summe|gesamt|avg|mittel(wert)?|median|min(imum)?|max(imum)?|count"
    r"|std?\.? ?(dev(iation)?)?|standard deviation)[.:]?|(total|mean|average):",
    re.IGNORECASE,
)


class Table:
    """Cells as text, under their header. Columns are found whatever their letter case, spacing or (unit)."""

    def __init__(self, path: Path, names: list[str], cells: pd.DataFrame, separator: str | None = None) -> None:
        self.path, self.names, self._cells, self._separator = path, names, cells, separator

    def __len__(self) -> int:
        return len(self._cells)

    def find(self, name: str) -> int | None:
        """The position of a column, if the table has it."""
        found = matches(name, self.names)
        if len(found) > 1:
            raise InputError(f"{self.path}: columns {found[0] + 1} and {found[1] + 1} are both called '{name}'")
        return found[0] if found else None

    def position(self, column: str | int) -> int:
        position = column if isinstance(column, int) else self.find(column)
        if position is None:
            raise InputError(f"{self.path}: there is no column '{column}'; the columns are {', '.join(self.names)}")
        return position

    def place(self, row: int, column: str | int | None = None) -> str:
        """Where a row or a cell is, for a message."""
        line = f"{self.path}, line {self._cells.index[row]}"
        return line if column is None else f"{line}, column '{self.names[self.position(column)]}'"

    def text(self, column: str | int) -> list[str]:
        return [cell.replace("\u00a0", " ") for cell in self._cells.iloc[:, self.position(column)].tolist()]

    def unit(self, column: str | int) -> str | None:
        return stated_unit(self.names[self.position(column)])

    def refuse_summaries(self, column: int) -> None:
        """A label such as Max that heads many rows is a batch's."""
        labels = self._cells.iloc[:, column].tolist()
        counts = Counter(filter(_SUMMARY.fullmatch, labels))
        for label, count in counts.items():
            if count == 1 or "total" in label.lower():
                place = self.place(labels.index(label))
                raise InputError(f"{place}: the row '{label}' seems to sum up the others; delete or rename it")

    def is_text(self, column: str | int) -> bool:
        """Whether a column holds words alone, as names and remarks do."""
        return are_words(self._cells.iloc[:, self.position(column)].tolist())

    def numbers(self, column: str | int, *, blanks: bool = False) -> Array:
        """A column of finite numbers. With `blanks`, an empty cell is NaN."""
        cells = self._cells.iloc[:, self.position(column)]
        values = _floats(cells)
        if not np.isfinite(values).all() or (self._separator != "," and self._decimal_comma):
            values = _floats(self._with_decimal_points(cells, column))
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            cell = cells.iloc[row]
            if cell.startswith("="):
                raise InputError(
                    f"{self.place(row, column)}: the formula {cell[:40]!r} has no stored value; "
                    "open the file in a spreadsheet and save it again"
                )
            if cell.lower() not in _BLANKS:
                raise InputError(f"{self.place(row, column)}: {cell[:40]!r} is not a number")
            if not blanks:
                raise InputError(f"{self.place(row, column)}: a number is needed, but the cell is {cell or 'blank'}")
        coded = np.isin(values, _NO_DATA)
        # Among values of its own size, such a number is a reading like any other.
        if blanks and coded.any() and not (values[~coded] < values[coded].min() / 2).any():
            row = int(np.argmax(coded))
            raise InputError(
                f"{self.place(row, column)}: {values[row]:g} looks like a code for 'no reading'; leave the cell blank"
            )
        return values

    @cached_property
    def _decimal_comma(self) -> bool | None:
        """Whether the numbers have decimal commas, or None if no cell settles it."""
        cells = pd.Series(self._cells.iloc[:2000].to_numpy().ravel(), dtype=str)
        cells = cells.str.replace(_SPACED_THOUSANDS, "", regex=True)
        for mark, is_comma in ((",", True), (r"\.", False)):
            decimal = cells.str.fullmatch(rf"[+−-]?[\d.,]*{mark}\d+(?:[eE][+-]?\d+)?")
            if (decimal & ~cells.str.fullmatch(_GROUPED.format(mark=mark))).any():
                return is_comma
        return True if self._separator == ";" and cells.str.fullmatch(r"[+-]?\d+,\d{3}").any() else None

    def _with_decimal_points(self, cells: pd.Series, column: str | int) -> pd.Series:
        cells = cells.str.replace("−", "-").str.replace(_SPACED_THOUSANDS, "", regex=True)
        decimal, thousands = (",", ".") if self._decimal_comma else (".", ",")
        grouped = _GROUPED.format(mark=re.escape(thousands))
        # Beside decimal commas, a lone 1.234 may as well be a decimal that was typed in by hand.
        doubtful = cells.str.fullmatch(grouped.removesuffix("+")) & (self._decimal_comma is not False)
        if doubtful.any():
            row = int(np.argmax(doubtful))
            raise InputError(
                f"{self.place(row, column)}: in {cells.iloc[row]!r} the '{thousands}' may mark decimals or thousands; "
                "save the numbers with a decimal point and no thousands separator"
            )
        has_groups = cells.str.fullmatch(rf"{grouped}(?:{re.escape(decimal)}\d*)?")
        return cells.mask(has_groups, cells.str.replace(thousands, "")).str.replace(decimal, ".")


def are_words(cells: list[str]) -> bool:
    return not any(map(_NUMERAL.match, cells)) and any(cell.lower() not in _BLANKS for cell in cells)


def matches(name: str, names: Sequence[str]) -> list[int]:
    """Positions of `name`, by the strictest comparison that finds it."""

    def folded(text: str) -> str:
        return re.sub(r"[\s_]+", " ", text).strip().casefold()

    spellings: list[Callable[[str], str]] = [str, folded]
    if bare(name) == name:
        spellings.append(lambda text: folded(bare(text)))
    for spelling in spellings:
        if found := [position for position, other in enumerate(names) if spelling(other) == spelling(name)]:
            return found
    return []


def _floats(cells: pd.Series) -> Array:
    """NaN where a cell is no number. pandas decides that, but its own conversion can be off in the last digit."""
    return cells.where(pd.to_numeric(cells, errors="coerce").notna(), "nan").to_numpy(dtype=object).astype(float)
