"""Which of a term's numbers are estimated, as far as its score can estimate them."""

from typing import Any, Literal

from parinv.inference.guesses import Guesses
from parinv.inference.unknowns import Scalar
from parinv.problem.definition import Problem, Term

Role = Literal["parameter", "forcing", "noise"]


class SeriesGuesses:
    def __init__(self, problem: Problem, term: Term, is_random: bool) -> None:
        self._term, self._is_random, self._collected = term, is_random, problem.guesses_of(term)
        self.by_default = self._collected.by_default
        self.scalars: dict[str, Scalar] = self._collected.scalars
        self.kept: dict[str, list[str]] = {}
        """The guesses that are taken as known, by the obstacle."""

    def name_of(self, key: str, given: Any, role: Role) -> str | None:
        """The name of the scalar that stands for `given`, if it is estimated."""
        if not (obstacle := self._obstacle(role)):
            return self._collected.name_of(key, given, role != "parameter")
        if name := Guesses(self.by_default, self._collected.prefix).name_of(key, given, role != "parameter"):
            self.kept.setdefault(obstacle, []).append(name)
        return None

    def bound(self, name: str, low: float, high: float) -> None:
        self.scalars[name] = self.scalars[name].model_copy(update={"bounds": (low, high)})

    def _obstacle(self, role: Role) -> str | None:
        rule = self._term.score
        if not (rule.is_log_density or rule.weight):
            return "no weight"
        if role != "parameter" and self._is_random and rule.kind == "least-squares":
            return "least squares"
        if role == "noise" and not rule.noise:
            return "no noise"
        if role == "noise" and not self._is_random and (self._term.features or not rule.is_log_density):
            return "one path"
        return None
