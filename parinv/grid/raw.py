"""The reader of PSS/E RAW files, versions 23 to 35."""

import cmath
import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from parinv.base.errors import InputError
from parinv.grid import transformers
from parinv.grid.case import ISOLATED_BUS, LOAD_BUS, Branch, Bus, Generator, Load, RawCase, Unsupported
from parinv.grid.fields import Record, read_lines, split, uncommented

MAX_BUSES = 10_000
_VERSIONS = range(23, 36)
_VERSION_IN_COMMENT = re.compile(r"/\s*PSS\S{0,3}E[-\s]*(\d\d)\b", re.IGNORECASE)
_SWITCHED_SHUNTS = "switched shunts"


def read_raw(path: Path, hertz: float | None = None) -> RawCase:
    """`hertz` is the nominal frequency of a file that states none."""
    return _Reader(path, hertz).read()


def _version(header: Record, line: str, first_bus: Record | None) -> tuple[int, bool]:
    """And whether it is stated. Before version 31 it is at most in a comment, and otherwise the layout must tell."""
    named = _VERSION_IN_COMMENT.search(line)
    if not (header.text(2) or named):
        if first_bus and (first_bus.is_quoted(9) or (first_bus.text(10) and not first_bus.is_number(9))):
            return 23, False  # the bus's name comes tenth
        return 30 if first_bus and first_bus.text(9) and first_bus.is_blank(11) else 33, False
    version = int(named[1]) if named and not header.text(2) else header.whole(2, "the version")
    if version not in _VERSIONS:
        raise header.error(f"this is RAW version {version}; save the case as one of {_VERSIONS[0]} to {_VERSIONS[-1]}")
    return version, True


class _Reader:
    def __init__(self, path: Path, hertz: float | None) -> None:
        self._path = path
        text = read_lines(path)
        number, first = next(uncommented(text), (1, ""))
        header = Record(path, number, split(path, number, first)[0])
        if not header.fields:
            raise header.error("a RAW file starts with its case record, such as '0, 100.0, 33', but this line is empty")
        if header.whole(0, "IC, the first field of a RAW file,", 0):
            raise header.error("this is a change to another case (IC is not 0); save the whole case")
        stated = abs(header.number(5, "BASFRQ", 0.0))
        if stated and hertz and stated != hertz:
            raise header.error(f"the case is for {stated:g} Hz, but model.frequency is {hertz:g}")
        self._case = RawCase(path, header.positive(1, "SBASE", 100.0), stated or hertz or 60.0)
        self._case.hertz_is_assumed = not (stated or hertz)
        self._buses: dict[int, Bus] = {}
        """Those out of service too."""
        self._machines: set[tuple[int, str]] = set()
        self._titles = dict(enumerate(text[number : number + 2], number + 1))
        """They may hold anything, even what looks like a comment."""
        lines = (item for item in uncommented(text) if item[0] > number + 2)
        records = (Record(path, place, split(path, place, line)[0]) for place, line in lines)
        filled = (record for record in records if not record.is_blank())
        first_bus = next(filled, None)
        self._records: Iterator[Record] = chain([first_bus] if first_bus else [], filled)
        self._version, self._is_stated = _version(header, first, first_bus)
        self._ratings = 12 if self._version >= 34 else 3

    def read(self) -> RawCase:
        self._read_buses()
        self._read("load", self._load, self._version >= 24)
        self._read("fixed shunt", self._fixed_shunt, self._version >= 31)
        self._read("generator", self._generator)
        self._read("branch", self._line)
        self._read("system switching device", self._switch, self._version >= 34)
        self._read("transformer", self._transformer, self._version >= 27)
        for record in self._section(None) if self._version < 27 else ():  # the adjustment of transformers
            if record.whole(9, "TABLE", 0):
                self._case.unsupported.append(Unsupported("IMPEDANCE CORRECTION", self._path, record.line))
        # Sections with no name hold areas, zones, owners, groupings and tables, which are no equipment.
        later = ["", "TWO-TERMINAL DC", "VSC DC", "", "MULTI-TERMINAL DC", "", "", "", "", "FACTS"]
        later.insert(len(later) if self._version >= 31 else 3, _SWITCHED_SHUNTS)
        if self._version < 29:
            later.remove("VSC DC")
        for name in (*later, "GNE", "INDUCTION MACHINE"):
            for record in self._section(None):
                if name == _SWITCHED_SHUNTS:
                    self._switched_shunt(record)
                elif name:
                    self._case.unsupported.append(Unsupported(name, self._path, record.line))
        return self._case

    def _read(self, name: str, add: Callable[[Record], None], is_present: bool = True) -> None:
        for record in self._section(name) if is_present else ():
            add(record)

    def _section(self, needed: str | None) -> Iterator[Record]:
        """Up to the record that is a 0. A Q ends this section and all later ones, and a `needed` one must end so."""
        for record in self._records:
            if record.text(0).upper() == "Q":
                self._records = iter([record])
                return
            if record.text(0) == "0" and record.is_blank(1):
                return
            yield record
        if needed:
            raise InputError(f"{self._path}: the file ends in its {needed} data; it may have been cut short")

    def _read_buses(self) -> None:
        # From version 34, a section of settings, each starting with a word, may come first.
        for _ in range(2):
            for record in self._section("bus"):
                if self._buses or self._version < 34 or not record.text(0).isalpha():
                    self._bus(record)
            if self._buses:
                break
        self._case.buses = {number: bus for number, bus in self._buses.items() if bus.kind != ISOLATED_BUS}
        if not self._case.buses:
            raise InputError(f"{self._path}: there is no bus in service")

    def _bus(self, record: Record) -> None:
        number = record.whole(0, "the bus number", among=range(1, 10**6))
        if number in self._buses:
            raise record.error(f"bus {number} is defined twice")
        if len(self._buses) == MAX_BUSES:
            raise record.error(f"the case is past the limit of {MAX_BUSES:,} buses")
        kind_at, kv, vm = (1, 10, 7) if self._version == 23 else (3, 2, 7 if self._version >= 31 else 8)
        voltage = cmath.rect(record.number(vm, "VM", 1.0) or 1.0, math.radians(record.number(vm + 1, "VA", 0.0)))
        kind = record.whole(kind_at, "IDE", LOAD_BUS, range(1, 5))
        area = record.whole(4 if self._version >= 31 else 6, "AREA", 1)
        self._buses[number] = Bus(number, abs(record.number(kv, "BASKV", 0.0)), kind, voltage, area)
        if self._version < 31:
            self._shunt(record, self._pair(record, 4, "GL", "BL"))
        if self._version == 23 and kind != ISOLATED_BUS and (power := self._pair(record, 2, "PL", "QL")):
            self._case.loads.append(Load(number, power / self._case.mva, 0j, 0j))

    def _at(self, record: Record, position: int = 0) -> Bus:
        number = abs(record.whole(position, "the bus number"))  # a minus marks a branch's metered end
        if number not in self._buses:
            for line, title in self._titles.items():
                if title.partition(",")[0].strip() == str(number):
                    raise record.error(
                        f"there is no bus {number}, since line {line} is one of the two titles that follow the case "
                        "record; put empty lines in place of missing ones"
                    )
            raise record.error(f"there is no bus {number}")
        return self._buses[number]

    def _pair(self, record: Record, position: int, first: str, second: str) -> complex:
        return complex(record.number(position, first, 0.0), record.number(position + 1, second, 0.0))

    def _live(self, record: Record, ends: int = 1) -> Sequence[int]:
        """The buses that a record starts with, or none if any of them is isolated."""
        buses = [self._at(record, end) for end in range(ends)]
        return [] if any(bus.kind == ISOLATED_BUS for bus in buses) else [bus.number for bus in buses]

    def _load(self, record: Record) -> None:
        if not (record.is_on(2) and (buses := self._live(record))):
            return
        power, current = self._pair(record, 5, "PL", "QL"), self._pair(record, 7, "IP", "IQ")
        admittance = self._pair(record, 9, "YP", "YQ").conjugate()
        if self._version >= 34 and record.whole(16, "the flag of distributed generation", 0):
            power -= self._pair(record, 14, "DGENP", "DGENQ")
        self._case.loads.append(Load(buses[0], *(part / self._case.mva for part in (power, current, admittance))))

    def _shunt(self, record: Record, admittance: complex) -> None:
        if buses := self._live(record):
            self._case.shunts.append((buses[0], admittance / self._case.mva))

    def _fixed_shunt(self, record: Record) -> None:
        if record.is_on(2):
            self._shunt(record, self._pair(record, 3, "GL", "BL"))

    def _switched_shunt(self, record: Record) -> None:
        if self._version == 30 and not record.is_number(5):
            raise record.error("this switched shunt has no RMPCT, as in version 29; put the version in the case record")
        setting = 5 if self._version < 29 else {29: 6, 30: 7, 31: 7, 35: 11}.get(self._version, 9)
        if self._version < 32 or record.is_on(4 if self._version >= 35 else 3):
            self._shunt(record, 1j * record.number(setting, "BINIT", 0.0))

    def _generator(self, record: Record) -> None:
        case, number, identifier = self._case, record.whole(0, "the bus number"), record.text(1, "1").upper()
        if (number, identifier) in self._machines:
            raise record.error(f"generator '{identifier}' at bus {number} is defined twice")
        self._machines.add((number, identifier))
        base = 9 if self._version >= 35 else 8
        if not (record.is_on(base + 6) and self._live(record)):
            case.idle.add((number, identifier))
            return
        bus = self._at(record)
        if bus.kind == LOAD_BUS:
            case.idle.add((number, identifier))
            case.at_load_buses.append((number, identifier))
            return
        if self._pair(record, base + 3, "RT", "XT"):
            case.unsupported.append(Unsupported("STEP-UP", self._path, record.line))
        regulated = self._at(record, 7) if record.whole(7, "IREG", 0) else bus
        generator = Generator(
            bus.number,
            identifier,
            self._pair(record, 2, "PG", "QG") / case.mva,
            (record.number(5, "QB", -9999.0) / case.mva, record.number(4, "QT", 9999.0) / case.mva),
            record.positive(6, "VS", 1.0),
            regulated.number,
            abs(record.number(base + 7, "RMPCT", 100.0)) or 100.0,
            record.positive(base, "MBASE", case.mva),
            complex(record.number(base + 1, "ZR", 0.0), record.number(base + 2, "ZX", 1.0)),
            record.line,
        )
        case.generators.append(generator)

    def _connect(self, record: Record, impedance: complex, shunts: tuple[complex, complex], ratio: complex = 1) -> None:
        if buses := self._live(record, ends=2):
            circuit = record.text(2, "1").upper()
            self._case.branches.append(Branch.of((buses[0], buses[1]), circuit, impedance, shunts, (ratio, 1)))

    def _line(self, record: Record) -> None:
        """Before version 27 it may be a transformer, whose ratio and angle come before the shunts."""
        if self._version == 30 and not self._is_stated and "." in record.text(13) and record.number(13, "ST") != 1:
            self._version = 26  # a later one has its status there
        shunts = 6 + (self._version >= 34) + self._ratings + 2 * (self._version < 27)
        if not record.is_on(shunts + 4):
            return
        size, angle = 0.0, 0.0
        if self._version < 27:
            size, angle = record.number(9, "RATIO", 0.0), math.radians(record.number(10, "ANGLE", 0.0))
        ratio, charging = cmath.rect(size or 1.0, angle), 0.5j * record.number(5, "B", 0.0)
        near = self._pair(record, shunts, "GI", "BI") + charging / abs(ratio) ** 2
        ends = near, self._pair(record, shunts + 2, "GJ", "BJ") + charging
        self._connect(record, complex(record.number(3, "R", 0.0), record.number(4, "X")), ends, ratio)

    def _switch(self, record: Record) -> None:
        if record.whole(4 + self._ratings, "the status", 1, range(3)) != 0:  # 2 is stuck closed
            self._connect(record, 1j * record.number(3, "X", 1e-4), (0, 0))

    def _transformer(self, record: Record) -> None:
        ends = 3 if record.whole(2, "the third bus", 0) else 2
        lines = list(islice(self._records, ends + 1))
        if len(lines) <= ends:
            raise record.error("the file ends within this transformer; it may have been cut short")
        if not record.whole(11, "the status", 1):
            return
        impedances, *windings = lines
        if transformers.add(self._case, [self._at(record, end) for end in range(ends)], record, impedances, windings):
            table = 10 + self._ratings + (self._version >= 35)
            corrected = (winding for winding in windings if winding.whole(table, "TAB", 0))
            self._case.unsupported += [Unsupported("IMPEDANCE CORRECTION", self._path, w.line) for w in corrected]
