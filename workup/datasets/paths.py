"""Which files a batch reads, and where each one's output goes."""

from collections.abc import Callable
from pathlib import Path

from workup.datasets.reader import SUFFIXES, is_workbook
from workup.errors import SetupError

_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
_SAVE_AS = "Save a spreadsheet as .xlsx or CSV."


def output_paths(
    given: Path, out: Path, prefix: str, output_format: str | None, max_files: int | None, report: Callable[[str], None]
) -> dict[Path, Path]:
    """Maps each input file to its output file, in order of name. `report` is called for each skipped file."""
    if given.is_dir():
        sources = _sources_in(given, prefix, output_format, report)[:max_files]
    else:
        check_source(given)
        sources = [given]
    if "/" in prefix:
        raise SetupError("--prefix cannot hold a /. Name the folder with --out.")
    outputs = {path: out / f"{prefix}{_output_name(path, output_format)}" for path in sources}
    if len({path.resolve() for path in [*outputs, *outputs.values()]}) < 2 * len(outputs):
        raise SetupError("An output would have the name of an input or of another output. Change --out or --format.")
    return outputs


def check_source(given: Path) -> None:
    if not given.is_file():
        raise SetupError(f"There is no file or folder {given}.")
    if given.suffix.lower() not in SUFFIXES:
        raise SetupError(f"{given} must end in one of {', '.join(SUFFIXES)}. {_SAVE_AS}")


def _sources_in(folder: Path, prefix: str, output_format: str | None, report: Callable[[str], None]) -> list[Path]:
    # Excel's lock files start with ~$.
    named = (path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "~$", prefix or ".")))
    files = [path for path in named if path.is_file()]
    taken = {
        _output_name(path, output_format) for path in files if path.suffix.lower() in SUFFIXES and not is_workbook(path)
    }
    sources = []
    for path in files:
        if path.suffix.lower() in _OTHER_SPREADSHEETS:
            report(f"{path}: skipped, since it cannot be read. {_SAVE_AS}")
        elif is_workbook(path) and _output_name(path, output_format) in taken:
            report(f"{path}: skipped, since another file gives an output of the same name.")
        elif path.suffix.lower() in SUFFIXES:
            sources.append(path)
    if not sources:
        raise SetupError(f"{folder} holds no file that ends in {', '.join(SUFFIXES)}.")
    return sources


def _output_name(source: Path, output_format: str | None) -> str:
    """The output of an .xlsm file is .xlsx, since it has no macros."""
    output_format = output_format or ("xlsx" if source.suffix.lower() == ".xlsm" else None)
    return source.with_suffix(f".{output_format}").name if output_format else source.name
