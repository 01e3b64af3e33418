"""The one reader of tables, as people save them, and the writer of CSV."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from parinv.chain import Array
from parinv.errors import InputError

MAX_BYTES = 2**30
HEADER_WITHIN = 100
"""The header must be among this many first lines."""

_SEPARATORS = (",", ";", "\t", "|", " ")
_BLANKS = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none")
_NO_DATA = (-999.0, -9999.0, -99999.0)
_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{mark}\d{{3}})+"
_SPACED_THOUSANDS = "(?<=\\d)[ '\u00a0\u202f](?=\\d{3}\\b)"
_NUMERAL = re.compile(r"[+−(-]?[.,]?\d(?!/[^\W\d])")
"""How a number or a date starts, and the unit 1/s does not."""
_NUMBER = re.compile(r"[+−-]?[\d.,]*\d([eE][+-]?\d+)?")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|mean|average|mittelwert):?", re.IGNORECASE)


class NoHeader(InputError):
    """No line names the columns that are required."""


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """The whole of a text file, or a message that says why not."""
    check_size(path, max_bytes)
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None


class Table:
    """Cells as text, under their header. Columns are found whatever their letter case, spacing or (unit)."""

    def __init__(self, path: Path, names: list[str], cells: pd.DataFrame, separator: str | None = None) -> None:
        self.path, self.names, self._cells, self._separator = path, names, cells, separator

    def __len__(self) -> int:
        return len(self._cells)

    def find(self, name: str) -> int | None:
        """The position of a column, if the table has it."""
        matches = _matches(name, self.names)
        if len(matches) > 1:
            raise InputError(f"{self.path}: columns {matches[0] + 1} and {matches[1] + 1} are both called '{name}'")
        return matches[0] if matches else None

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

    def is_text(self, column: str | int) -> bool:
        """Whether a column holds words alone, as names and remarks do."""
        return _is_text(self._cells.iloc[:, self.position(column)].tolist())

    def numbers(self, column: str | int, *, blanks: bool = False) -> Array:
        """A column of finite numbers. With `blanks`, an empty cell is NaN."""
        cells = self._cells.iloc[:, self.position(column)]
        values = _floats(cells)
        if not np.isfinite(values).all() or (self._separator != "," and self._decimal_comma):
            values = _floats(self._with_decimal_points(cells, column))
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            cell = cells.iloc[row]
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


def read_table(path: Path, required: Sequence[str | Sequence[str]], hint: str = "") -> Table:
    """Read a text table or a workbook. The header is the first line that names every `required` column.

    A column that may go by several names is required as a list of them.
    """
    choices = [[column] if isinstance(column, str) else column for column in required]
    likeliest: list[str] = []
    for separator, read_rows in _readings(path):
        for number, row in enumerate(islice(read_rows(), HEADER_WITHIN)):
            names = [cell.strip() for cell in row]
            if names:
                names[0] = names[0].lstrip("# ")
            if all(any(_matches(name, names) for name in choice) for choice in choices):
                return _table(path, names, islice(read_rows(), number + 1, None), number + 2, separator)
            # Split at blanks, any title would look like a header.
            if any(names) and (not likeliest or (separator != " " and _words(names) > _words(likeliest))):
                likeliest = list(filter(None, names))
    found = f"the likeliest one has {', '.join(likeliest)[:200]}" if likeliest else "the file is empty"
    wanted = ", ".join(" or ".join(choice[:20]) for choice in choices)
    raise NoHeader(f"{path}: no header line names the columns {wanted}; {found}{hint and '. '}{hint}")


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write CSV whose numbers read back exactly, and whose text a spreadsheet will not run as a formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    text = table.select_dtypes(exclude="number").columns
    safe = table.assign(**{name: table[name].map(inert) for name in text})
    safe.rename(columns=inert).to_csv(path, index=False, lineterminator="\n")


def check_size(path: Path, max_bytes: int) -> None:
    if not path.is_file():
        raise InputError(f"{path}: {'this is not a file' if path.exists() else 'there is no such file'}")
    if path.stat().st_size > max_bytes:
        raise InputError(f"{path}: the file is larger than the limit of {max_bytes // 2**20:,} MiB")


def _readings(path: Path) -> Iterator[tuple[str | None, Callable[[], Iterator[list[str]]]]]:
    """Each way to read the file as rows: by each separator, or from each sheet of a workbook."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        for sheet in _sheets(path):
            yield None, sheet.__iter__
        return
    if path.suffix.lower() in (".xls", ".xlsb", ".ods"):
        raise InputError(f"{path}: save this workbook as .xlsx or as CSV")
    text = read_text(path)

    def rows(separator: str) -> Iterator[list[str]]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            yield from reader
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}: {error}; look for an unclosed quote") from None

    for separator in _SEPARATORS:
        yield separator, partial(rows, separator)


def _sheets(path: Path) -> list[list[list[str]]]:
    """The cells of each sheet as text. An error such as #DIV/0! stays what it is, and is not taken for a blank."""
    import openpyxl

    check_size(path, MAX_BYTES // 16)
    sheets = []
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of styles that it does not know
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs state them wrongly
                sheets.append([["" if cell is None else str(cell) for cell in row] for row in sheet.values])
    except Exception as error:  # openpyxl lets whatever its parsers meet escape
        raise InputError(f"{path}: this is not an Excel workbook ({error})") from None
    return sheets


def _table(path: Path, names: list[str], rows: Iterable[list[str]], first_line: int, separator: str | None) -> Table:
    width = len(names)
    kept: dict[int, list[str]] = {}
    for line, row in enumerate(rows, first_line):
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells == names or _is_comment(cells):
            continue
        # Where blanks separate the cells, a short row does not say which cell is missing.
        if any(cells[width:]) or (separator == " " and len(cells) < len(list(filter(None, names)))):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {width} column names; "
                "look for a missing cell or an unquoted decimal comma"
            )
        kept[line] = cells[:width] + [""] * (width - len(cells))
    if kept and _is_units(kept[min(kept)]):
        units = [unit.strip("()[]-") for unit in kept.pop(min(kept))]
        names = [f"{name} ({unit})" if name and unit else name for name, unit in zip(names, units, strict=True)]
    if not kept:
        raise InputError(f"{path}: there are no rows below the header")
    for cell in filter(_SUMMARY.fullmatch, kept[max(kept)][:1]):
        raise InputError(f"{path}, line {max(kept)}: the row '{cell}' seems to sum up the others; delete or rename it")
    frame = pd.DataFrame(list(kept.values()), index=list(kept), dtype=str)
    used = [position for position, name in enumerate(names) if name or (frame[position] != "").any()]
    return Table(path, [names[position] for position in used], frame[used], separator)


def _is_comment(cells: list[str]) -> bool:
    """#7 may be the name of a well, whose row has numbers, and #N/A or #DIV/0! is a spreadsheet's."""
    if not cells[0].startswith("#") or re.fullmatch(r"#N/A|#[A-Z/0]+[!?]", cells[0]):
        return False
    return cells[0][1:2] in ("", " ") or not any(map(_NUMBER.fullmatch, cells[1:]))


def _is_units(cells: list[str]) -> bool:
    """A dash is the unit of a pure number."""
    return _is_text(cells) or (len(cells) > 1 and set(cells) <= {"", "-"})


def _is_text(cells: list[str]) -> bool:
    return not any(map(_NUMERAL.match, cells)) and any(cell.lower() not in _BLANKS for cell in cells)


def _words(cells: list[str]) -> int:
    return sum(cell[:1].isalpha() for cell in cells)


def _matches(name: str, names: Sequence[str]) -> list[int]:
    """Positions of `name`, by the strictest comparison that finds it."""

    def folded(text: str) -> str:
        return re.sub(r"[\s_]+", " ", text).strip().casefold()

    spellings: list[Callable[[str], str]] = [str, folded]
    if not _UNIT.search(name):
        spellings.append(lambda text: folded(_UNIT.sub("", text)))
    for spelling in spellings:
        if found := [position for position, other in enumerate(names) if spelling(other) == spelling(name)]:
            return found
    return []


def _floats(cells: pd.Series) -> Array:
    """NaN where a cell is no number. pandas decides that, but its own conversion can be off in the last digit."""
    return cells.where(pd.to_numeric(cells, errors="coerce").notna(), "nan").to_numpy(dtype=object).astype(float)
