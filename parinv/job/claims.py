"""Dealing out work to the first team that is free, with no rank to hand it out and no lock."""

from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path

from parinv.base.atomic import writing


def turns(count: int, team: int, teams: int, claims: Path) -> Iterator[int]:
    """This team's positions in a queue of `count`. It claims each by making a folder, which is atomic everywhere."""
    if teams == 1:
        yield from range(count)
        return
    position = team  # the first turns need no claims, which spares a scramble
    while position < count:
        if position < teams or _claim(claims / str(position)):
            yield position
        position = _first_free(max(position + 1, teams), claims)


def _claim(path: Path) -> bool:
    with writing(path):
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            return False
    return True


def _first_free(start: int, claims: Path) -> int:
    """Claims leave no gaps, so a few looks pass over any number of them."""

    def is_free(position: int) -> bool:
        return not (claims / str(position)).exists()

    stride = 1
    while not is_free(start + stride - 1):
        start, stride = start + stride, 2 * stride
    return start + bisect_left(range(start, start + stride - 1), True, key=is_free)
