"""From a grid's files and the records of its PMUs to a problem."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from parinv.base.errors import InputError
from parinv.grid import outputs
from parinv.grid.ambient_settings import Ambient
from parinv.grid.assembly import LOAD_NOISE
from parinv.grid.beginning import started_as_recorded
from parinv.grid.network import PowerSystem
from parinv.grid.parameters import Parameters
from parinv.grid.physics import BATCH, GridPhysics, PmuReader
from parinv.grid.pmus import USUAL_NOISE, Pmus
from parinv.grid.settings import GridSettings, PmuFit
from parinv.inference.guesses import Guess
from parinv.inference.settings import Uncertainty
from parinv.inference.unknowns import Scalar
from parinv.problem.definition import Problem, Term
from parinv.scores.series import Features
from parinv.series.settings import Recording

_INTERVAL, _AMBIENT_DURATION, _AFTER_EVENTS = 1 / 30, 600.0, 10.0
"""Of made records."""
_WARM_UP, _NOISE_FACTOR = 20.0, 10.0


class Grid:
    """A power system, from PSS/E's RAW and DYR files. The `keys` are those of a job's [model], as `loads="power"`.

        problem = Grid("case.raw", "case.dyr").problem("pmus.csv", parameters={"H": {}})
        fit(problem).summary["total_inertia"]

    Random loads shake the machines all the time, and how the voltages answer tells their inertias.
    """

    def __init__(self, raw: str | PathLike[str], dyr: str | PathLike[str], **keys: Any) -> None:
        self.system = PowerSystem(GridSettings(raw=raw, dyr=dyr, **keys))

    def problem(self, records: Any = None, *, held_out: Any = None, **keys: Any) -> Problem:
        """The `records` are a file, a data frame or `Records`, with columns such as `vm_7`, `va_7` and `f_7`.

        The `keys` are a grid job's other tables: `parameters`, `observations`, `events`, `forcing`, `truth`, `score`,
        `case`, `uncertainty`, `features`, `scenarios`, `scan` and `optimiser`. The estimate also holds the
        total inertia and fitted.dyr.
        """
        fit, system = PmuFit(**keys), self.system
        section, parameters = fit.observations, Parameters.of(fit, system.machines)
        is_random = bool(parameters.starts[LOAD_NOISE])
        is_ambient = is_random and not fit.events and (section.cut or "cut" not in section.model_fields_set)
        _refuse_idle(fit, is_random, is_ambient)
        pmus = Pmus(section, system.case, system.machines)
        reader = PmuReader(pmus, system, is_random, is_ambient, section.file if records is None else records)
        quantities, has_data = reader.quantities, bool(reader.records and reader.records.columns)
        if fit.events and has_data and not is_random:
            system = started_as_recorded(reader, pmus, min(event.at for event in fit.events))
        series = (fit.features and fit.features.series) or pmus.series(quantities, is_ambient)
        unstated = pmus.unstated_noise([name for entry in series.values() for name in entry.quantities])

        # The exact covariance is that of the trapezoid's steps, for series that are linear and blind to a constant.
        is_linear = is_ambient and system.settings.linear and system.settings.scheme in (None, "trapezoid")
        is_linear &= fit.score.kind == "dawid-sebastiani"
        is_linear &= all(entry.differences and (entry.value or entry.angle) for entry in series.values())
        is_linear &= len({entry.quantities for entry in series.values()}) == len(series)
        if is_linear:
            parameters = parameters.with_priors()
        else:
            _refuse_guesses(fit)
        model, assembly = system.assembled(fit, parameters, quantities, pmus.meters(quantities))
        # A wrong guess of the PMUs' noise would bias the inertias, and few know it.
        fitted = unstated if has_data and is_linear and parameters.free and fit.score.noise else {}
        noise, levels = pmus.noise(quantities), {name: USUAL_NOISE[name] for name in fitted.values()}
        units = {quantity: noise[quantity] / levels[name] for quantity, name in fitted.items()}
        model = replace(model, scheme="trapezoid" if is_linear else model.scheme, noise_units=units)
        noises = {name: Scalar(level, factor=_NOISE_FACTOR) for name, level in levels.items()}

        recording = _recording(fit, quantities, is_ambient, bool(reader.records))
        has_truth, features = "truth" in fit.model_fields_set, Features(**dict(fit.features or ()) | {"series": series})
        ambient = Ambient.of(fit, system, parameters, pmus, features) if is_linear else None
        term = Term(
            GridPhysics(model, reader, recording, assembly.passive, unstated, ambient, has_data or has_truth),
            reader.records or recording,
            {**noise, **fitted},
            score=fit.score,
            scenarios=fit.scenarios if is_random else None,
            held_out=section.held_out if held_out is None else held_out,
            features=features,
            window=section.window or ((_WARM_UP, _WARM_UP + BATCH) if is_ambient else None),
            cut=is_ambient,
        )
        truth = {} if has_data else {name: parameters.known[name] for name in parameters.free}
        truth |= parameters.truth
        reader.remarks.note("grid.widened", limits=assembly.widened)
        return Problem(
            {**parameters.free, **noises},
            [term],
            truth=truth,
            scan=fit.scan,
            optimiser=fit.optimiser,
            uncertainty=Uncertainty(guesses=fit.uncertainty.guesses),
            outputs=[partial(outputs.add_all, system, parameters, truth, reader.remarks)],
        )


def _recording(fit: PmuFit, quantities: Sequence[str], is_ambient: bool, has_records: bool) -> Recording:
    """As stated, and otherwise as suits PMUs."""
    section = fit.observations
    keys = section.model_dump(include=set(Recording.model_fields)) | {"quantities": quantities}
    if has_records:
        return Recording(**keys)
    end = max((event.until or event.at for event in fit.events), default=0.0) + _AFTER_EVENTS
    duration = _AMBIENT_DURATION if is_ambient else section.window[1] if section.window else end
    usual = {"interval": _INTERVAL, "duration": duration, "batches": 1}
    return Recording(**keys | {key: keys[key] or value for key, value in usual.items()})


def _refuse_guesses(fit: PmuFit) -> None:
    keys = [f"forcing.{key}" for key, value in fit.forcing if isinstance(value, Guess)]
    if keys := keys + ["case"] * ("case" in fit.model_fields_set):
        raise InputError(
            f"{keys[0]}: only a fit to ambient records, with the default score, features, scheme and model.linear, "
            "takes guesses"
        )


def _refuse_idle(fit: PmuFit, is_random: bool, is_ambient: bool) -> None:
    """Keys whose effect depends on the parameters, and so on the case's files."""
    if fit.observations.cut and not is_ambient:
        raise InputError("observations.cut is for ambient records, with fluctuating loads and no events")
    try:
        if not is_random:
            fit.refuse_idle(
                f"while parameters.{LOAD_NOISE} is 0", "forcing.buses", "forcing.length", "forcing.reactive"
            )
        if not is_random and fit.scenarios != 1:
            fit.refuse_idle(f"while parameters.{LOAD_NOISE} is 0, since there is only one path", "scenarios")
        if not is_ambient and fit.features and not fit.features.pool:
            fit.refuse_idle("without features.pool", "features.hop")
    except ValueError as error:
        raise InputError(str(error)) from None
