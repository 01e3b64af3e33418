"""C compiled once, into a cache that ranks, jobs and nodes with different processors can share."""

import ctypes
import fcntl
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from parinv.base.errors import ParinvError

_TARGET = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
_FLAGS = ("-O3", _TARGET, "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fopenmp-simd", "-fPIC")


def cache_folder() -> Path:
    root = os.environ.get("PARINV_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "parinv"
    return Path(root).expanduser() / "kernels"


@cache
def load_library(source: str, flags: tuple[str, ...] = ()) -> ctypes.CDLL:
    """The library that `source` compiles to, for this processor. `flags` follow the usual ones, and override them."""
    options = (*_FLAGS, *flags)
    key = hashlib.sha256("\0".join([source, *options, *_compiler(), target_macros()]).encode()).hexdigest()[:32]
    library = cache_folder() / f"{key}.so"
    try:
        _build(source, options, library)
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise ParinvError(
            f"{library.parent}: compiled code cannot be kept or loaded there ({error}); "
            "empty that folder, or set PARINV_CACHE to another"
        ) from None


@cache
def target_macros() -> str:
    """What the compiler predefines here: its version, and every instruction set of this processor."""
    return "\n".join(sorted(_compile(_TARGET, "-dM", "-E", "-x", "c", os.devnull).splitlines()))


@contextmanager
def first_to_make(path: Path) -> Iterator[bool]:
    """Whether the body must make it, and others wait meanwhile. It must be made atomically all the same."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("a") as lock:
            with suppress(OSError):  # the lock only saves work, so a file system without locks is no failure
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                yield True
                return
    yield False


def _build(source: str, options: tuple[str, ...], library: Path) -> None:
    with first_to_make(library) as is_first:
        if not is_first:
            return
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            code, built = Path(scratch, "kernel.c"), Path(scratch, "kernel.so")
            code.write_text(source, encoding="utf-8")
            _compile("-shared", str(code), *options, "-o", str(built), "-lm")
            with built.open("rb") as file:
                os.fsync(file.fileno())
            code.replace(library.with_suffix(".c"))
            built.replace(library)


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


def _compile(*arguments: str) -> str:
    command = _compiler()
    try:
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)
    except OSError as error:
        raise ParinvError(f"the C compiler '{command[0]}' cannot be run ({error.strerror}); name one in CC") from None
    if done.returncode:
        raise ParinvError(f"the C compiler '{command[0]}' failed:\n{done.stderr[-2000:]}")
    return done.stdout
