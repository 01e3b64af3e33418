"""Where in a file its table is: the separator or the sheet, the header, and the rows that hold data."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, takewhile
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from parinv.base.errors import InputError
from parinv.data.tables.files import read_sheets, read_text
from parinv.data.tables.table import Table, are_words, matches

Source: TypeAlias = Path | pd.DataFrame | Mapping[str, ArrayLike]
HEADER_WITHIN = 1000
"""The header must be among this many first lines."""

_SEPARATORS = (",", ";", "\t", "|", " ")
_NUMBER = re.compile(r"[+−-]?[\d.,]*\d([eE][+-]?\d+)?")


class NoHeader(InputError):
    """No line names the columns that are required."""


def read_table(
    source: Source, required: Sequence[str | Sequence[str]], hint: str = "", most: int | None = None
) -> Table:
    """Read a text table, a workbook or a data frame. The header is the first line that names every `required` column.

    A column that may go by several names is required as a list of them. With `most`, later rows are not read.
    """
    choices = [[column] if isinstance(column, str) else column for column in required]
    path, likeliest = Path(name_of(source)), list[str]()
    for separator, read_rows in _readings(source):
        for number, row in enumerate(islice(read_rows(), HEADER_WITHIN)):
            names = [cell.strip() for cell in row]
            if names:
                names[0] = names[0].lstrip("# ")
            if all(any(matches(name, names) for name in choice) for choice in choices):
                return _table(
                    path, names, islice(read_rows(), number + 1, most and number + 1 + most), number + 2, separator
                )
            # Split at blanks, any title would look like a header.
            if any(names) and (not likeliest or (separator != " " and _words(names) > _words(likeliest))):
                likeliest = list(filter(None, names))
    found = f"the likeliest one has {', '.join(likeliest)[:200]}" if likeliest else "the file is empty"
    wanted = ", ".join(" or ".join(choice[:20]) for choice in choices)
    raise NoHeader(f"{path}: no header line names the columns {wanted}; {found}{hint and '. '}{hint}")


def name_of(source: Source) -> str:
    """For messages."""
    return str(source) if isinstance(source, Path) else getattr(source, "attrs", {}).get("source", "the given table")


def _frame_rows(source: pd.DataFrame | Mapping[str, ArrayLike]) -> list[list[str]]:
    """As a file would hold them. Arrays with two axes are (batch, time), and an index with a meaning is a column."""
    if not isinstance(source, pd.DataFrame):
        try:
            shape = np.broadcast_shapes(*map(np.shape, source.values()))
            if len(shape) == 2:
                columns = {"batch": np.arange(shape[0])[:, None] + 1, **source}
                source = {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
            source = pd.DataFrame(source)
        except ValueError as error:
            raise InputError(f"{name_of(source)}: its columns do not make a table ({error})") from None
    if isinstance(source.index, pd.DatetimeIndex) or any(source.index.names):
        source = source.reset_index(names=[name or "" for name in source.index.names], allow_duplicates=True)
    return list(csv.reader(io.StringIO(source.to_csv(index=False))))


def _readings(path: Source) -> Iterator[tuple[str | None, Callable[[], Iterator[list[str]]]]]:
    """Each way to read the file as rows: by each separator, or from each sheet of a workbook."""
    if not isinstance(path, Path):
        yield ",", _frame_rows(path).__iter__
        return
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        for sheet in read_sheets(path):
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


def _table(path: Path, names: list[str], rows: Iterable[list[str]], first_line: int, separator: str | None) -> Table:
    width = len(names)
    kept: dict[int, tuple[str, ...]] = {}  # the garbage collector would go through a million lists again and again
    for line, row in enumerate(rows, first_line):
        cells = list(map(str.strip, row))
        if not any(cells) or cells == names or _is_comment(cells):
            continue
        # Where blanks separate the cells, a short row does not say which cell is missing.
        if any(cells[width:]) or (separator == " " and len(cells) < len(list(filter(None, names)))):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {width} column names; "
                "look for a missing cell or an unquoted decimal comma"
            )
        kept[line] = tuple(cells[:width] + [""] * (width - len(cells)))
    remarks = [kept.pop(line) for line in list(takewhile(lambda line: _is_remark([*kept[line]]), islice(kept, 2)))]
    if remarks and not _is_formats(remarks[0]):
        units = [unit.strip("()[]-") for unit in remarks[0]]
        names = [f"{name} ({unit})" if name and unit else name for name, unit in zip(names, units, strict=True)]
    if not kept:
        raise InputError(f"{path}: there are no rows below the header")
    frame = pd.DataFrame(list(kept.values()), index=list(kept), dtype=str)
    used = [position for position, name in enumerate(names) if name or (frame[position] != "").any()]
    table = Table(path, [names[position] for position in used], frame[used], separator)
    table.refuse_summaries(0)
    return table


def _is_comment(cells: list[str]) -> bool:
    """#7 may be the name of a well, whose row has numbers, and #N/A or #DIV/0! is a spreadsheet's."""
    if cells[0].upper().startswith("END OF DATA"):  # the last line from a Diver logger
        return True
    if not cells[0].startswith("#") or re.fullmatch(r"#N/A|#[A-Z/0]+[!?]", cells[0]):
        return False
    return cells[0][1:2] in ("", " ") or not any(map(_NUMBER.fullmatch, cells[1:]))


def _is_remark(cells: list[str]) -> bool:
    """Below the header may stand units, of which a dash is a pure number's, and how a logger took each value."""
    return are_words(cells) or (len(cells) > 1 and set(cells) <= {"", "-"}) or _is_formats(cells)


def _is_formats(cells: Sequence[str]) -> bool:
    """The USGS's RDB files give each column's width and type."""
    return len(cells) > 1 and all(re.fullmatch(r"\d+[sdn]", cell, re.IGNORECASE) for cell in cells)


def _words(cells: list[str]) -> int:
    return sum(cell[:1].isalpha() for cell in cells)
