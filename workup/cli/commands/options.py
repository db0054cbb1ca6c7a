"""Options that several commands share, and the validation of what a user typed."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from workup.errors import SetupError, explain_validation_error

if TYPE_CHECKING:
    from pydantic import BaseModel

    from workup.cli.session import Session

Model = TypeVar("Model", bound="BaseModel")


def _known_encoding(typed: str | None) -> str | None:
    from workup.system import codec_name

    try:
        return None if typed is None else codec_name(typed)
    except ValueError as error:
        raise typer.BadParameter(f"{error}.") from None


Encoding = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", callback=_known_encoding, help="The encoding of text files, such as cp1251. Default: detected."
    ),
]
Url = Annotated[
    str | None,
    typer.Option(
        help="The server's URL. Default: WORKUP_URL, or a running `workup serve`, or else a temporary server."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
ItemId = Annotated[str, typer.Argument(metavar="ID", help="A job's or a work-up's id.")]
StageList = Annotated[
    str | None, typer.Option(metavar="A,B", help="Run only these stages of the chain, listed in order.")
]
GroupOption = Annotated[
    str | None,
    typer.Option(
        help="An id of your own, such as an encounter's, by which the jobs can be listed, exported and erased together."
    ),
]
OnLimit = Annotated[
    Literal["fail", "close"] | None,
    typer.Option(
        help="When JSON or a work-up's text stage runs out of tokens: fail the job, or close the output early and "
        "keep it. Default: the stage's setting, or else fail."
    ),
]
OnCut = Annotated[
    Literal["report", "fail"] | None,
    typer.Option(
        help="When a limit in the schema cuts a value short: report it, or fail the job. Default: fail for a string "
        "or number, and report a full list."
    ),
]


def open_session(url: str | None, worker: bool = False) -> AbstractContextManager["Session"]:
    from workup.cli import session

    return session.open_session(url, worker)


def split_commas(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


def from_options(model: type[Model], **options: Any) -> Model:
    """Builds the model from the options that were given. An error names the option, not the field."""
    from pydantic import ValidationError

    try:
        return model.model_validate({name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        raise SetupError(explain_validation_error(error, lambda path: f"--{path[0]}".replace("_", "-"))) from None


def check_output_file(file: Path) -> None:
    """Output files are replaced by an atomic rename, which must not be done to a device such as /dev/stdout."""
    if not file.parent.is_dir() or file.is_symlink() or (file.exists() and not file.is_file()):
        raise SetupError(f"Cannot write {file}. Name a plain file in a folder that exists.")
