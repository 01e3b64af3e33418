"""What a run has found, in sentences. The engine leaves notes of facts, and `wording/` has a macro that words each."""

import math
import re
from collections.abc import Iterable
from functools import cache

import jinja2

from parinv.base.notes import Note

_MOST_LISTED = 12


def worded(notes: Iterable[Note]) -> list[str]:
    """Each sentence once. A macro that gives nothing has nothing to say."""
    return list(dict.fromkeys(filter(None, map(_sentence, sorted(notes, key=lambda note: not note.leads)))))


def with_error(value: float, error: float) -> str:
    """To two digits of the error."""
    if not 0 < error < math.inf:
        return f"{value:.6g}" + (" (undetermined)" if error == math.inf else "")
    digits = math.floor(math.log10(max(abs(value), error))) - math.floor(math.log10(error)) + 2
    return f"{value:#.{min(digits, 12)}g}".rstrip(".") + " ± " + f"{error:#.2g}".rstrip(".")


def rounded(value: float) -> str:
    """To three digits, with no exponent for thousands."""
    return f"{float(f'{value:.3g}'):g}"


def beside(value: float, spread: float) -> str:
    """To two digits of the spread, with at least three of its own and at most five."""
    digits = math.floor(math.log10(abs(value) or 1)) - math.floor(math.log10(spread or 1e-300)) + 2
    return f"{float(f'{value:.{min(max(digits, 3), 5)}g}'):g}"


def some(items: Iterable[object], separator: str = ", ") -> str:
    items = list(items)
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return separator.join(map(str, items[:_MOST_LISTED])) + more


def _sentence(note: Note) -> str:
    file, macro = note.name.split(".")
    text = getattr(_environment().get_template(f"{file}.jinja").module, macro)(**note.facts)
    return re.sub(r"\s*\n\s*", " ", text).strip()


@cache
def _environment() -> jinja2.Environment:
    """Findings are plain text. The page that shows them escapes them."""
    loader = jinja2.PackageLoader("parinv.report", "wording")
    environment = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, auto_reload=False)
    environment.filters |= {"f": format, "beside": beside, "rounded": rounded, "some": some, "with_error": with_error}
    environment.tests |= {"finite": math.isfinite}
    return environment
