"""Text files and workbooks."""

import math
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from charset_normalizer import from_bytes

from parinv.base.errors import InputError

MAX_BYTES = 2**30


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """The whole of a text file, with its lines ending in \\n, or a message that says why not."""
    check_size(path, max_bytes)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    # Figures and symbols are no prose, so the text's looks get no say: judged by them, a short "°C" is misread.
    text = from_bytes(
        data, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if text is None:
        raise InputError(f"{path}: this is not text in UTF-8, UTF-16 or Windows-1252; save the file as UTF-8")
    return str(text).replace("\r\n", "\n").replace("\r", "\n")


def read_sheets(path: Path) -> list[list[list[str]]]:
    """The cells of each sheet as text. Neither an error such as #DIV/0! nor a formula with no value is a blank."""
    import openpyxl

    def text(value: Any, formula: Any) -> str:
        if formula.data_type == "f" and value.value is None and value.data_type == "n":
            return formula.value if isinstance(formula.value, str) else "="
        return "" if value.value is None else str(value.value)

    check_size(path, MAX_BYTES // 16)
    sheets = []
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of styles that it does not know
            books = [openpyxl.load_workbook(file, read_only=True, data_only=only).worksheets for only in (True, False)]
            for values, formulas in zip(*books, strict=True):
                values.reset_dimensions()  # some programs state them wrongly
                formulas.reset_dimensions()
                sheets.append([list(map(text, *rows)) for rows in zip(values.rows, formulas.rows, strict=True)])
    except Exception as error:  # openpyxl lets whatever its parsers meet escape
        raise InputError(f"{path}: this is not an Excel workbook ({error})") from None
    return sheets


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
