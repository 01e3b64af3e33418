"""The files of a MODFLOW 6 simulation, and whether parinv can follow what they ask for. It needs no FloPy."""

import re
from pathlib import Path

from parinv.base.errors import InputError
from parinv.data.tables import read_text

STRESSES = ("CHD", "WEL", "RIV", "DRN", "GHB")
_ACCEPTED = ("DIS", "DISV", "NPF", "STO", *STRESSES, "RCH", "IC", "OC", "TDIS", "IMS", "GWF")
_HARMLESS = re.compile(
    r"(print|save|export)_\w+|boundnames|aux(iliary|multname)?|readasarrays|fixed_cell|length_units|nogrb|[xy]origin"
    r"|angrot|crs|k(22|33)overk|rewet|auto_flow_reduce(_csv)?|storagecoefficient|ss_confined_only|grb6"
)
"""The options that change nothing, or that are followed."""
_NAME = r"""("[^"]+"|'[^']+'|\S+)"""


def checked_packages(path: Path) -> dict[Path, str | None]:
    """Each package's file, with the name that the user gave it."""
    entries = _entries(path, path.parent)
    models = [file for kind, file, _ in entries if kind == "GWF"]
    _refuse_others(path, entries)
    if len(models) != 1:
        raise InputError(f"{path}: parinv needs a simulation's mfsim.nam with one flow model, and it has {len(models)}")
    packages = _entries(models[0], path.parent)
    _refuse_others(models[0], packages)
    for kind, file, _ in packages:
        for option, *_ in _block(file, "options") if kind not in ("IC", "OC") else ():
            if option.upper() in ("TS6", "TAS6"):
                raise InputError(f"{file}: parinv cannot follow {option.upper()}; give the values in PERIOD blocks")
            if not _HARMLESS.fullmatch(option.lower()):
                raise InputError(f"{file}: parinv cannot follow the option {option.upper()}; remove it")
    return {file: name for _, file, name in packages}


def input_files(path: Path) -> list[Path]:
    """All that the model depends on."""
    files = [file for _, file, _ in _entries(path, path.parent)] + list(checked_packages(path))
    arrays = (re.findall(rf"(?im)^\s*open/close\s+{_NAME}", read_text(file)) for file in files)
    return files + [_beside(path.parent, name) for names in arrays for name in names]


def period_blocks(path: Path) -> dict[int, list[str]]:
    """The periods, from 0, for which a package has a block, each with its first words. FloPy drops empty ones."""
    blocks = re.findall(r"(?im)^[ \t]*begin\s+period\s+(\d+).*\n\s*(.*)", _uncommented(path))
    return {int(number) - 1: [] if re.match(r"(?i)end\b", line) else line.split() for number, line in blocks}


def _refuse_others(path: Path, entries: list[tuple[str, Path, str | None]]) -> None:
    if others := sorted({kind for kind, _, _ in entries} - {*_ACCEPTED}):
        raise InputError(f"{path}: parinv cannot use {', '.join(others)}; it reads {', '.join(_ACCEPTED[:-1])}")


def _entries(path: Path, folder: Path) -> list[tuple[str, Path, str | None]]:
    rows = _block(path, "timing|models|exchanges|solutiongroup|packages")
    return [
        (re.sub(r"6(?=-|$)", "", kind.upper()), _beside(folder, rest[0]), rest[1] if len(rest) > 1 else None)
        for kind, *rest in rows
        if rest and "6" in kind
    ]


def _block(path: Path, names: str) -> list[list[str]]:
    blocks = re.findall(rf"(?ims)^\s*begin\s+(?:{names})\b[^\n]*\n(.*?)^\s*end\b", _uncommented(path))
    return [words for line in "".join(blocks).splitlines() if (words := re.findall(_NAME, line))]


def _uncommented(path: Path) -> str:
    return re.sub(r"(?m)(^|\s)(#|!|//).*", "", read_text(path))


def _beside(folder: Path, name: str) -> Path:
    return folder / name.strip("'\"").replace("\\", "/")
