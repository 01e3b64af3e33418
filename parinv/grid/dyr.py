"""PSS/E DYR files: read, and written again with new values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from parinv.grid.case import Unsupported
from parinv.grid.devices import MODELS, DeviceModel
from parinv.grid.fields import Record, Token, read_lines, split, uncommented

_HEAD = 3
"""The bus, the model and the machine's identifier come before the parameters."""


@dataclass(frozen=True)
class Device:
    name: str
    """Of its model."""
    bus: int
    id: str
    values: Mapping[str, float]
    record: Record

    @property
    def model(self) -> DeviceModel:
        return MODELS[self.name]

    @property
    def left_out(self) -> list[str]:
        """The values in its record that the equations do without."""
        model, values = self.model, self.values
        remote = [name for name in model.marked("@") if values[name] not in (0, self.bus)]
        leads = [
            lead for lead, lag in (pair.split("/") for pair in model.drops.split()) if values[lead] and not values[lag]
        ]
        spare = self.record.fields[_HEAD + len(model.layout) :]
        return [
            *(f"{name} = {values[name]:g} (it measures at its own terminals)" for name in remote),
            *(f"{name} = {values[name]:g} (a lead with no lag)" for name in leads),
            *(f"{field.text[:20]} (one value too many)" for field in spare),
        ]

    def field(self, parameter: str) -> Token:
        """Its name may start with the role."""
        return self.record.fields[_HEAD + self.model.layout.index(parameter.removeprefix(f"{self.model.role}_"))]


@dataclass(frozen=True)
class Dynamics:
    path: Path
    lines: Sequence[str]
    devices: Sequence[Device]
    unsupported: Sequence[Unsupported]

    def rewritten(self, values: Mapping[Token, float]) -> str:
        """The file with these values in place. All else stays, comments and ignored records too."""
        lines = list(self.lines)
        for field in sorted(values, key=lambda field: field.span, reverse=True):
            (start, end), line = field.span, lines[field.line - 1]
            lines[field.line - 1] = line[:start] + f"{values[field]:#.6G}".rjust(end - start) + line[end:]
        return "\n".join(lines)


def read_dyr(path: Path, ignore: Collection[str] = ()) -> Dynamics:
    """The models to `ignore`, in capitals, are treated as those that are not supported."""
    lines, devices, unsupported = read_lines(path), [], []
    for record in _records(path, lines):
        name = record.text(1).upper()
        if name in MODELS and name not in ignore:
            devices.append(_device(name, record))
        elif name[:1].isalpha():
            unsupported.append(Unsupported(name[:40], path, record.line))
        else:
            raise record.error("a record starts with a bus, a model's name and a machine's identifier")
    return Dynamics(path, lines, devices, unsupported)


def _records(path: Path, lines: Sequence[str]) -> Iterator[Record]:
    fields: list[Token] = []
    for number, line in uncommented(lines):
        more, ended = split(path, number, line)
        fields += more
        if ended and fields:
            record, fields = Record(path, fields[0].line, fields), []
            # Without this, an ignored record could swallow the one after it.
            for field in record.fields[_HEAD:]:
                if field.text.upper() in MODELS:
                    raise record.error(f"this record has no / before the {field.text} on line {field.line}")
            yield record
    if fields:
        raise Record(path, fields[0].line, fields).error("this record does not end in a /")


def _device(name: str, record: Record) -> Device:
    model = MODELS[name]
    parameters, unread = model.layout, model.marked("~")
    if not 0 <= len(record.fields) - _HEAD - len(parameters) <= model.spare:
        raise record.error(
            f"{name} has {len(parameters)} values after the machine's identifier ({' '.join(parameters)}), "
            f"but this record has {max(len(record.fields) - _HEAD, 0)}"
        )
    read = {key: _HEAD + position for position, key in enumerate(parameters) if key not in unread}
    values = {key: record.number(position, f"{name}'s {key}") for key, position in read.items()}
    return Device(name, record.whole(0, "the bus number"), record.text(2, "1").upper(), values, record)
