"""Which devices make a grid unstable."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from parinv.grid.kinds import declared, kind_of
from parinv.grid.machines import Machine

_MOST, _LEAST_SHARE = 5, 0.05


def devices_in(shares: Mapping[str, float], machines: Sequence[Machine]) -> list[tuple[str, float]]:
    """The devices whose states have the greatest `shares` in a mode, with their sums."""
    sums: defaultdict[str, float] = defaultdict(float)
    for machine in machines:
        for name, role in declared(kind_of(machine))[0].roles.items():
            device = machine.devices[role]
            where = f"{device.name} of '{device.id}' at bus {device.bus} (line {device.record.line})"
            sums[where] += shares.get(f"{name}.{machine.label}", 0.0)
    first, *others = sorted(sums.items(), key=lambda item: -item[1])[:_MOST]
    return [first, *(item for item in others if item[1] >= _LEAST_SHARE * first[1])]
