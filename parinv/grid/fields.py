"""The free format of PSS/E's files: fields apart by commas or blanks, quoted text, and a slash before a comment."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from parinv.base.errors import InputError
from parinv.data.tables import read_text

MAX_BYTES = 2**26
LARGEST, SMALLEST = 1e12, 1e-12
"""No datum of a grid is larger, or other than 0 and smaller. Within these, no conversion of units overflows."""

_NAME = r"""'[^']*(?:'[^',/]*){0,4}?'(?=[\s,/]|$)(?![^',/]*'\s*,)"""
"""PSS/E writes names such as 'O'HARA' and 'JONES' MILL' as they are, so the quote that closes one ends its field."""
_TOKEN = re.compile(_NAME + r"""|'[^']*'|"[^"]*"|[^\s,/'"]+|\S""")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[ED][+-]?\d+)?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class Token:
    text: str
    line: int
    span: tuple[int, int]
    """In its line."""


@dataclass(frozen=True)
class Record:
    """Fields by position. One that is blank or absent has its default, if the format gives it one."""

    path: Path
    line: int
    fields: Sequence[Token]

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}")

    def text(self, position: int, default: str = "") -> str:
        return (self.fields[position].text if position < len(self.fields) else "") or default

    def is_number(self, position: int) -> bool:
        return bool(_NUMBER.fullmatch(self.text(position)))

    def is_quoted(self, position: int) -> bool:
        if position >= len(self.fields):
            return False
        text, (start, end) = self.fields[position].text, self.fields[position].span
        return end - start >= len(text) + 2

    def is_blank(self, start: int = 0) -> bool:
        """A spreadsheet pads every line with commas."""
        return not any(field.text for field in self.fields[start:])

    def number(self, position: int, name: str, default: float | None = None) -> float:
        text = self.text(position)
        if not text:
            if default is None:
                raise self.error(f"{name} is missing")
            return default
        place = f"{self.path}, line {self.fields[position].line}"
        if not self.is_number(position):
            raise InputError(f"{place}: {name} must be a number, not {text[:40]!r}")
        value = float(text.upper().replace("D", "E"))
        if abs(value) > LARGEST:
            raise InputError(f"{place}: {name} = {text[:40]} is past the limit of {LARGEST:g}")
        return value if abs(value) >= SMALLEST else 0.0

    def positive(self, position: int, name: str, default: float | None = None) -> float:
        value = self.number(position, name, default)
        if value <= 0:
            raise self.error(f"{name} must be positive, not {value:g}")
        return value

    def whole(self, position: int, name: str, default: int | None = None, among: range | None = None) -> int:
        value = self.number(position, name, default)
        if value % 1 or (among and int(value) not in among):
            limits = f" from {among[0]} to {among[-1]}" if among else ""
            raise self.error(f"{name} must be a whole number{limits}, not {value:g}")
        return int(value)

    def is_on(self, position: int, name: str = "the status") -> bool:
        return bool(self.whole(position, name, 1, range(2)))


def read_lines(path: Path) -> list[str]:
    # Files from DOS may end in Ctrl-Z.
    return read_text(path, MAX_BYTES).removesuffix("\x1a").split("\n")


def uncommented(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """With their numbers."""
    return ((number, line) for number, line in enumerate(lines, 1) if not line.lstrip().startswith(("@!", "//")))


def split(path: Path, number: int, line: str) -> tuple[list[Token], bool]:
    """The fields of a line, and whether a slash ends them."""
    fields: list[Token] = []
    blank = False
    for match in _TOKEN.finditer(line):
        token = match[0]
        if token == "/":
            return fields, True
        if token in ("'", '"'):
            raise InputError(f"{path}, line {number}: a quote is not closed")
        if token != "," or blank:
            fields.append(Token("" if token == "," else token.strip("'\"").strip(), number, match.span()))
        blank = token == ","
    return fields, False
