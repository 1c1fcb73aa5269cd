"""A whole notebook as one JSON document. docs/notebook-file.md describes it."""

import json
from base64 import b64decode, b64encode
from collections import Counter
from typing import Annotated, Final, Literal

from pydantic import Field, ValidationError

from branchbook.core.base_model import FrozenModel, Json
from branchbook.core.errors import InputError, format_validation_error
from branchbook.core.feedback import Mark, Vote
from branchbook.core.formatting import truncate_line
from branchbook.core.notebook import Cell, Notebook
from branchbook.core.notebook_archive import NotebookArchive
from branchbook.core.reply import Reply
from branchbook.core.tree import Tree

# Version 2 only adds optional fields, so version 1 is read by the same model.
VERSION: Final = 2


class NotebookFile(FrozenModel):
    """A Branchbook notebook with all its branches, calls, votes and attachments."""

    # Named so that it stays first when an editor sorts the keys: a file is recognised by its start.
    branchbook: Literal["notebook"]
    version: Literal[1, 2]
    notebook: Notebook
    cells: tuple[Cell, ...] = ()
    replies: tuple[Reply, ...] = ()
    votes: tuple[Vote, ...] = ()
    marks: tuple[Mark, ...] = ()
    files: dict[str, Annotated[str, Field(json_schema_extra={"contentEncoding": "base64"})]] = Field(
        default_factory=dict, description="The contents of attachments, by their SHA-256."
    )


def build_notebook_document(archive: NotebookArchive) -> Json:
    tree = archive.tree
    file = NotebookFile(
        branchbook="notebook",
        version=VERSION,
        notebook=tree.notebook,
        cells=tuple(tree.cells.values()),
        replies=tuple(tree.replies.values()),
        votes=tuple(tree.votes.values()),
        marks=tuple(tree.marks.values()),
        files={digest: b64encode(data).decode() for digest, data in sorted(archive.blobs.items())},
    )
    return file.model_dump(mode="json", exclude_none=True)


def encode_notebook(archive: NotebookArchive) -> bytes:
    return (json.dumps(build_notebook_document(archive), ensure_ascii=False, indent=1) + "\n").encode()


def read_notebook(document: Json, file_name: str) -> NotebookArchive:
    """Validate the schema of `document`. References between its parts are validated on import."""
    check_version(document, file_name, VERSION)
    try:
        file = NotebookFile.model_validate(document)
        blobs = {digest: b64decode(text, validate=True) for digest, text in file.files.items()}
    except ValidationError as error:
        raise build_corrupt_file_error(file_name, format_validation_error(error)) from None
    except ValueError:
        raise build_corrupt_file_error(file_name, "an attachment is not valid base64") from None
    for values in (file.cells, file.replies):
        if duplicate_ids := [id_ for id_, count in Counter(value.id for value in values).items() if count > 1]:
            raise build_corrupt_file_error(file_name, f"the id {duplicate_ids[0]!r} is used twice")
    return NotebookArchive(Tree(file.notebook).copy_with(None, file.cells, file.replies, file.votes, file.marks), blobs)


def check_version(document: Json, file_name: str, max_version: int) -> None:
    version = document.get("version")
    if isinstance(version, int | float) and version > max_version:
        raise InputError(
            f"{file_name} was written by a newer Branchbook: its format is version {version}, and this one reads "
            f"version {max_version}. Upgrade Branchbook to open it."
        )


def build_corrupt_file_error(file_name: str, cause: str) -> InputError:
    return InputError(f"{file_name} is a damaged Branchbook file: {truncate_line(cause, 400)}. Get a fresh copy of it.")


def build_notebook_schema() -> Json:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **NotebookFile.model_json_schema()}


if __name__ == "__main__":
    print(json.dumps(build_notebook_schema(), indent=1))
