"""The starter jobs that `parinv init` writes. Each kind is a folder here."""

from pathlib import Path

from parinv.base.errors import InputError

_HERE = Path(__file__).parent
KINDS = sorted(job.parent.name for job in _HERE.glob("*/job.toml"))


def write(kind: str, folder: Path) -> str:
    """Copy a kind's files into `folder`, and say what to do next."""
    if kind.lower() not in KINDS:
        raise InputError(f"there is no starter job '{kind}'; the kinds are {', '.join(KINDS)}")
    sources = sorted(path for path in (_HERE / kind.lower()).iterdir() if path.is_file())
    for source in sources:
        if (folder / source.name).exists():
            raise InputError(
                f"{folder / source.name} exists already; name another folder, as in parinv init {kind} DIR"
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source in sources:
            (folder / source.name).write_bytes(source.read_bytes())
    except OSError as error:
        raise InputError(f"{folder}: the job cannot be written there: {error.strerror}") from None
    program = next((f"python {folder / path.name}" for path in sources if path.suffix == ".py"), "parinv")
    written = ", ".join(str(folder / source.name) for source in sources)
    return f"Wrote {written}. Try it with: {program} invert {folder / 'job.toml'}"
