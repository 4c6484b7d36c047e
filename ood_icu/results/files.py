"""Writing files whole or not at all, and keeping users' text as text."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import BaseFileLock, FileLock
from safetensors import SafetensorError

from ood_icu.errors import UserError

DRAFT = ".writing-"
OWNER_ONLY = 0o600


@contextmanager
def atomic(path: Path, private: bool = False) -> Iterator[Path]:
    """Yield a place to write a file or a folder, which becomes `path` only if the block ends.

    Only their owner may read `private` files. Whatever holds a row for each stay is private.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=DRAFT, dir=path.parent))
    try:
        draft = scratch / path.name
        yield draft
        for file in [draft] if draft.is_file() else filter(Path.is_file, draft.rglob("*")):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
            if private:
                file.chmod(OWNER_ONLY)
        if path.is_dir():
            path.replace(scratch / ".replaced")
        draft.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def atomic_files(folder: Path) -> Iterator[Path]:
    """Yield a place to write private files, which move into `folder` only if the block ends."""
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=folder) as scratch:
        yield Path(scratch)
        for file in Path(scratch).iterdir():
            file.chmod(OWNER_ONLY)
            file.replace(folder / file.name)


def lock(path: Path) -> BaseFileLock:
    """A lock that the system lets go of when its process dies."""
    return FileLock(path)


@contextmanager
def reading(path: Path, cure: str) -> Iterator[None]:
    """Blame `path` for whatever goes wrong in a block that reads it and takes it apart."""
    try:
        yield
    except FileNotFoundError as error:
        raise UserError(f"{error.filename or path} is missing. {cure}") from None
    except PermissionError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).split("\n")[0]
        raise UserError(f"{path} is damaged ({cause[:100]}). {cure}") from None


def clear_drafts(folder: Path) -> None:
    """Remove what killed writers left in a folder that nobody is writing to now."""
    for draft in folder.glob(f"{DRAFT}*"):
        shutil.rmtree(draft)


def write_bytes(path: Path, content: bytes, private: bool = False) -> None:
    with atomic(path, private) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def as_json(content: Any) -> Any:
    """`content` as strict JSON would give it back: an undefined number becomes None."""
    return json.loads(json.dumps(content, default=_plain), parse_constant=lambda _: None)


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(as_json(content), indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def write_parquet(path: Path, table: pd.DataFrame, private: bool = False) -> None:
    with atomic(path, private) as draft:
        table.to_parquet(draft, index=False, write_page_checksum=True)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write a table in which no cell can run as a spreadsheet formula."""
    inert = table.astype(object).map(_inert).rename(columns=_inert)
    write_text(path, inert.to_csv(index=False, lineterminator="\n"))


def _inert(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value.tolist()
