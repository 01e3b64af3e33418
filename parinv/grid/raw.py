"""The reader of PSS/E RAW files, versions 32 to 35."""

import cmath
import math
from collections.abc import Callable, Iterator
from pathlib import Path

from parinv.errors import InputError
from parinv.grid import transformers
from parinv.grid.case import ISOLATED_BUS, LOAD_BUS, Branch, Bus, Case, Generator, Load, Unsupported
from parinv.grid.fields import Record, read_lines, split, uncommented

MAX_BUSES = 10_000
_USUAL_VERSION = 33


def read_raw(path: Path) -> Case:
    return _Reader(path).read()


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        text = read_lines(path)
        number, first = next(uncommented(text), (1, ""))
        header = Record(path, number, split(path, number, first)[0])
        if not header.fields:
            raise header.error("a RAW file starts with its case record, such as '0, 100.0, 33', but this line is empty")
        if header.whole(0, "IC, the first field of a RAW file,", 0):
            raise header.error("this is a change to another case (IC is not 0); save the whole case")
        self._version = header.whole(2, "the version", _USUAL_VERSION, range(32, 36))
        self._case = Case(path, header.positive(1, "SBASE", 100.0), abs(header.number(5, "BASFRQ", 0.0)) or 60.0)
        self._ratings = 12 if self._version >= 34 else 3
        self._buses: dict[int, Bus] = {}
        """Those out of service too."""
        self._machines: set[tuple[int, str]] = set()
        self._titles = dict(enumerate(text[number : number + 2], number + 1))
        """They may hold anything, even what looks like a comment."""
        lines = (item for item in uncommented(text) if item[0] > number + 2)
        records = (Record(path, place, split(path, place, line)[0]) for place, line in lines)
        self._records: Iterator[Record] = (record for record in records if not record.is_blank())

    def read(self) -> Case:
        newer = self._version >= 34
        self._read_buses()
        needed: dict[str, Callable[[Record], None]] = {
            "load": self._load,
            "fixed shunt": self._fixed_shunt,
            "generator": self._generator,
            "branch": self._line,
            **({"system switching device": self._switch} if newer else {}),
            "transformer": self._transformer,
        }
        for name, add in needed.items():
            for record in self._section(name):
                add(record)
        # Sections with no name hold areas, zones, owners, groupings and tables, which are no equipment.
        for name in ("", "TWO-TERMINAL DC", "VSC DC", "", "MULTI-TERMINAL DC", "", "", "", "", "FACTS"):
            self._pass_over(name)
        for record in self._section(None):
            self._switched_shunt(record)
        for name in ("GNE", "INDUCTION MACHINE"):
            self._pass_over(name)
        return self._case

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

    def _pass_over(self, unsupported: str) -> None:
        records = list(self._section(None))
        if unsupported:
            self._case.unsupported += [Unsupported(unsupported, self._path, record.line) for record in records]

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
        voltage = cmath.rect(record.number(7, "VM", 1.0) or 1.0, math.radians(record.number(8, "VA", 0.0)))
        kind = record.whole(3, "IDE", LOAD_BUS, range(1, 5))
        self._buses[number] = Bus(number, abs(record.number(2, "BASKV", 0.0)), kind, voltage)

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

    def _load(self, record: Record) -> None:
        bus = self._at(record)
        power, current = self._pair(record, 5, "PL", "QL"), self._pair(record, 7, "IP", "IQ")
        admittance = self._pair(record, 9, "YP", "YQ").conjugate()
        if self._version >= 34 and record.whole(16, "the flag of distributed generation", 0):
            power -= self._pair(record, 14, "DGENP", "DGENQ")
        if record.is_on(2) and bus.kind != ISOLATED_BUS:
            self._case.loads.append(Load(bus.number, *(part / self._case.mva for part in (power, current, admittance))))

    def _shunt(self, record: Record, status: int, admittance: complex) -> None:
        bus = self._at(record)
        if record.is_on(status) and bus.kind != ISOLATED_BUS:
            self._case.shunts.append((bus.number, admittance / self._case.mva))

    def _fixed_shunt(self, record: Record) -> None:
        self._shunt(record, 2, self._pair(record, 3, "GL", "BL"))

    def _switched_shunt(self, record: Record) -> None:
        status, setting = (4, 11) if self._version >= 35 else (3, 9)
        self._shunt(record, status, 1j * record.number(setting, "BINIT", 0.0))

    def _generator(self, record: Record) -> None:
        case, bus, identifier = self._case, self._at(record), record.text(1, "1").upper()
        if (bus.number, identifier) in self._machines:
            raise record.error(f"generator '{identifier}' at bus {bus.number} is defined twice")
        self._machines.add((bus.number, identifier))
        base = 9 if self._version >= 35 else 8
        if not record.is_on(base + 6) or bus.kind == ISOLATED_BUS:
            case.idle.add((bus.number, identifier))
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

    def _connect(self, record: Record, status: int, impedance: complex, shunts: tuple[complex, complex]) -> None:
        near, far = self._at(record), self._at(record, 1)
        if record.is_on(status) and ISOLATED_BUS not in (near.kind, far.kind):
            branch = Branch.of((near.number, far.number), record.text(2, "1").upper(), impedance, shunts)
            self._case.branches.append(branch)

    def _line(self, record: Record) -> None:
        shunts = 6 + (self._version >= 34) + self._ratings
        charging = 0.5j * record.number(5, "B", 0.0)
        ends = self._pair(record, shunts, "GI", "BI") + charging, self._pair(record, shunts + 2, "GJ", "BJ") + charging
        self._connect(record, shunts + 4, complex(record.number(3, "R", 0.0), record.number(4, "X")), ends)

    def _switch(self, record: Record) -> None:
        if record.whole(4 + self._ratings, "the status", 1, range(3)) != 0:  # 2 is stuck closed
            self._connect(record, len(record.fields), 1j * record.number(3, "X", 1e-4), (0, 0))

    def _transformer(self, record: Record) -> None:
        buses = [self._at(record, end) for end in range(3 if record.whole(2, "the third bus", 0) else 2)]
        lines = [line for _, line in zip(range(len(buses) + 1), self._records, strict=False)]
        if len(lines) <= len(buses):
            raise record.error("the file ends within this transformer; it may have been cut short")
        impedances, *windings = lines
        if transformers.add(self._case, buses, record, impedances, windings):
            table = 10 + self._ratings + (self._version >= 35)
            corrected = (winding for winding in windings if winding.whole(table, "TAB", 0))
            self._case.unsupported += [Unsupported("IMPEDANCE CORRECTION", self._path, w.line) for w in corrected]
