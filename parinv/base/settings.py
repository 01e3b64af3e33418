"""Validated settings. A table of a job file and its class in Python are one thing, documented by its docstrings."""

import re
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo
from pydantic._internal._model_construction import ModelMetaclass

from parinv.base.errors import InputError
from parinv.base.explanation import explain

MAX_SCENARIOS = 10_000_000


def locate(path: Path, info: ValidationInfo) -> Path:
    """Paths are relative to the job file; one given by --set may also be relative to the working folder."""
    context = info.context or {}
    given = path.expanduser()
    beside_job = (context.get("folder", Path()) / given).resolve()
    if path in context.get("typed", ()) and given.exists():
        if beside_job.exists() and beside_job != given.resolve():
            raise ValueError(f"it may mean {beside_job} or {given.resolve()}; give the whole path")
        return given.resolve()
    if not beside_job.is_file():
        raise ValueError(f"there is no file {beside_job}")
    return beside_job


def _no_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


def _name(text: str) -> str:
    if not re.fullmatch(r"[^\W\d]\w*", text):
        raise ValueError("a name is letters, digits and _, and starts with a letter")
    if text in ("t", "time", "batch"):
        raise ValueError("the names t, time and batch are taken")
    return text


Name = Annotated[str, AfterValidator(_name)]
Bound = Annotated[float, Field(allow_inf_nan=True, strict=True)]
File = Annotated[Path, AfterValidator(locate)]
Number = Annotated[float, BeforeValidator(_no_truth_value)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Count = Annotated[int, BeforeValidator(_no_truth_value), Field(ge=1)]
LowerCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class _Explaining(ModelMetaclass):
    """Only a call in Python passes here. The tables of a job are explained together, by their place in its file."""

    def __call__(cls: Any, *values: Any, **keys: Any) -> Any:
        given = dict(zip(cls.positional, values, strict=False)) | keys
        if len(given) < len(values) + len(keys):
            raise InputError(f"{cls.__name__}: give keywords, out of {', '.join(cls.model_fields)}")
        try:
            return super().__call__(**given)
        except ValidationError as error:
            raise InputError(f"{cls.__name__}: {explain(error.errors(), given, cls)}") from None


class Section(BaseModel, metaclass=_Explaining):
    """Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
    positional: ClassVar[tuple[str, ...]] = ()
    """The keys that a call may give without their names."""

    def refuse_idle(self, because: str, *keys: str) -> None:
        """For validators: refuse any of these dotted keys that is not at its default, since it would have no effect."""
        for key in keys:
            *tables, name = key.split(".")
            section = reduce(getattr, tables, self)
            if getattr(section, name) != type(section).model_fields[name].default:
                raise ValueError(f"{key} has no effect {because}; remove it")
