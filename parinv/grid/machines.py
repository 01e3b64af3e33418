"""A case's generators, each with its devices from the DYR file."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from parinv.base.errors import InputError
from parinv.grid.case import Generator, RawCase, Unsupported
from parinv.grid.devices import MODELS, ROLES
from parinv.grid.dyr import Device, Dynamics

_LISTED_LINES = 8


@dataclass(frozen=True)
class Machine:
    label: str
    """Its bus, and its identifier where the bus has several. The names of its parameters and states end in this."""
    generator: Generator
    devices: Mapping[str, Device]
    """By role, the machine first."""

    @property
    def names(self) -> Mapping[str, tuple[str, str]]:
        """For each parameter, the role of its device and its name there."""
        return names_in_unit(tuple(device.name for device in self.devices.values()))

    @property
    def values(self) -> dict[str, float]:
        return {name: self.devices[role].values[own] for name, (role, own) in self.names.items()}

    @property
    def has_rotor(self) -> bool:
        """A converter has none."""
        return "H" in self.devices["machine"].values

    @property
    def is_infinite(self) -> bool:
        return self.devices["machine"].values.get("H") == 0

    @property
    def has_inertia(self) -> bool:
        return self.has_rotor and not self.is_infinite

    def device_with(self, parameter: str) -> Device:
        return self.devices[self.names[parameter][0]]

    def is_marked(self, parameter: str, mark: str) -> bool:
        """As in `DeviceModel.record`."""
        return self.names[parameter][1] in self.device_with(parameter).model.marked(mark)

    def with_values(self, values: Mapping[str, float]) -> "Machine":
        """`values` go by their full names, such as H_3."""
        tables = {role: dict(device.values) for role, device in self.devices.items()}
        for name, (role, own) in self.names.items():
            tables[role][own] = values.get(f"{name}_{self.label}", tables[role][own])
        return replace(self, devices={role: replace(self.devices[role], values=tables[role]) for role in tables})

    def check(self) -> None:
        """Refuse values for which its equations mean nothing, or would leave something out."""
        for device in self.devices.values():
            if cause := _fault(device):
                raise device.record.error(f"{device.name} at bus {device.bus}: {cause}")
        machine, *controls = self.devices.values()
        if machine.name == "GENCLS" and not self.generator.impedance:
            raise machine.record.error("GENCLS needs a source impedance, but ZR and ZX are 0 in the RAW file")
        for control in controls:
            if obstacle := self._obstacle(control.model.role):
                raise control.record.error(f"{control.name} can have no effect on {obstacle}; remove it")

    def _obstacle(self, role: str) -> str | None:
        name = self.devices["machine"].name
        if self.is_infinite:
            return "an infinite bus"
        if self.has_rotor == (role in ("electrical", "plant")) or (name, role) == ("GENCLS", "exciter"):
            return name
        for control, driven, lack in (("stabiliser", "exciter", "exciter"), ("plant", "electrical", "REECB1")):
            if role == control and driven not in self.devices:
                return f"a {name} with no {lack}"
        return None


@cache
def names_in_unit(models: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    """A parameter goes by its own name, or by one such as stabiliser_T1 if an earlier device has taken that."""
    names, taken = {}, set()
    for model in (MODELS[name] for name in models):
        for own in model.parameters:
            names[f"{model.role}_{own}" if own.casefold() in taken else own] = model.role, own
        taken |= {own.casefold() for own in model.parameters}
    return names


def _fault(device: Device) -> str | None:
    values = defaultdict(float, device.values)
    for mark, rule in (("!", "be positive"), ("+", "not be negative")):
        for name in device.model.marked(mark):
            if values[name] < 0 or (mark == "!" and values[name] == 0):
                return f"{name} must {rule}, but is {values[name]:g}"
    for gain, time in (pair.split("/") for pair in device.model.needs.split()):
        if values[gain] and not values[time]:
            return f"{time} may be 0 only if {gain} is"
    for name, codes in (dict.fromkeys(device.model.marked("="), (0,)) | dict(device.model.codes)).items():
        if values[name] not in codes:
            return f"{name} = {values[name]:g} is not supported; it must be {' or '.join(map(str, codes))}"
    if "Xl" in values and values["Xl"] in (device.values.get(name) for name in ("Xd", "Xdp", "Xqp")):
        return "Xl must differ from Xd, Xdp and Xqp"
    for x1, s1, x2, s2 in ((1.0, values["S10"], 1.2, values["S12"]), (values[k] for k in ("E1", "SE1", "E2", "SE2"))):
        if x1 * s1 * x2 * s2 and (x2 - x1) * (x2 * s2 - x1 * s1) <= 0:
            return "saturation must grow with the voltage"
    return device.model.fault(values) if device.model.fault else None


def refuse_unsupported(records: Sequence[Unsupported], ignore: Collection[str]) -> None:
    """All at once, so that one look at the message is enough. `ignore` is in capitals."""
    if refused := [record for record in records if record.model not in ignore]:
        names = ", ".join(f'"{model}"' for model in dict.fromkeys(record.model for record in records))
        raise InputError(
            f"{listed(refused)}: these records are not supported. To run without them, which changes the dynamics, "
            f"write model.ignore = [{names}]. The supported models are {', '.join(MODELS)}"
        )


def listed(records: Sequence[Unsupported]) -> str:
    """By file, model and line."""
    files: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for record in records:
        files[str(record.path)][record.model].append(str(record.line))

    def lines_of(model: str, lines: list[str]) -> str:
        more = f" and {len(lines) - _LISTED_LINES} more" if len(lines) > _LISTED_LINES else ""
        return f"{model} ({'lines' if len(lines) > 1 else 'line'} {', '.join(lines[:_LISTED_LINES])}{more})"

    return "; ".join(
        f"{path}: {', '.join(lines_of(*item) for item in models.items())}" for path, models in files.items()
    )


def machines_of(case: RawCase, dynamics: Dynamics) -> tuple[list[Machine], list[Generator]]:
    """The generators in service that have a machine model, and those that have none."""
    roles: dict[tuple[int, str], dict[str, Device]] = {(each.bus, each.id): {} for each in case.generators}
    for device in dynamics.devices:
        key, role = (device.bus, device.id), device.model.role
        if key not in roles:
            continue
        if earlier := roles[key].get(role):
            raise device.record.error(f"this generator has its {role} already, on line {earlier.record.line}")
        roles[key][role] = device
    crowds, machines, unmodelled = Counter(each.bus for each in case.generators), {}, []
    for generator, devices in zip(case.generators, roles.values(), strict=True):
        if "machine" not in devices:
            unmodelled.append(generator)
            continue
        label = str(generator.bus) + ("_" + re.sub(r"\W", "_", generator.id) if crowds[generator.bus] > 1 else "")
        if label in machines:
            raise InputError(f"{case.path}, line {generator.line}: give this generator a letter or digit as identifier")
        machines[label] = Machine(label, generator, {role: devices[role] for role in ROLES if role in devices})
    return list(machines.values()), unmodelled


def left_out(machines: Sequence[Machine]) -> list[str]:
    """What to tell of the values that the equations do without, with alike records together."""
    lines: defaultdict[str, list[int]] = defaultdict(list)
    for device in (device for machine in machines for device in machine.devices.values()):
        for value in device.left_out:
            lines[f"{device.name}'s {value}"].append(device.record.line)
    return [
        f"{what} on line {first}" + (f" and {len(more)} more" if more else "") for what, (first, *more) in lines.items()
    ]


def strays(case: RawCase, dynamics: Dynamics) -> list[Device]:
    """The devices of generators that the case lacks. One DYR file often serves many cases, and PSS/E skips these."""
    known = {(each.bus, each.id) for each in case.generators} | case.idle
    return [device for device in dynamics.devices if (device.bus, device.id) not in known]
