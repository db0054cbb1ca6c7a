"""Options that several commands take, and the check of what a user typed."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from workup.errors import SetupError, explain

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
    typer.Option(metavar="NAME", callback=_known_encoding, help="Of text files, such as cp1251. Default: detected."),
]
Url = Annotated[
    str | None,
    typer.Option(help="The server. Default: WORKUP_URL, else a running `workup serve`, else a stack of its own."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ItemId = Annotated[str, typer.Argument(metavar="ID", help="A job's or a work-up's id.")]
StageList = Annotated[str | None, typer.Option(metavar="A,B", help="Run only this part of the chain.")]
NewGroup = Annotated[str | None, typer.Option(help="An opaque id, by which the jobs are listed, exported and erased.")]
OnLimit = Annotated[
    Literal["fail", "close"] | None, typer.Option(help="For JSON, or a work-up's text stage, that runs out of tokens.")
]
OnCut = Annotated[
    Literal["report", "fail"] | None,
    typer.Option(help="For a value that the schema cuts short. Default: fail, but only report a full list."),
]


def connected(url: str | None, worker: bool = False) -> AbstractContextManager["Session"]:
    from workup.cli import session

    return session.connected(url, worker)


def listed(text: str | None) -> list[str] | None:
    return None if text is None else [part.strip() for part in text.split(",") if part.strip()]


def from_options(model: type[Model], **options: Any) -> Model:
    """Those that were given, as fields. A mistake is named by its option."""
    from pydantic import ValidationError

    try:
        return model.model_validate({name: value for name, value in options.items() if value is not None})
    except ValidationError as error:
        raise SetupError(explain(error, lambda path: f"--{path[0]}".replace("_", "-"))) from None


def check_target(file: Path) -> None:
    """The file is replaced in one step, which must not happen to a device such as /dev/stdout."""
    if not file.parent.is_dir() or file.is_symlink() or (file.exists() and not file.is_file()):
        raise SetupError(f"Cannot write {file}. Name a plain file in a folder that exists.")
