"""Writing files whole or not at all, and keeping users' text as text."""

import hashlib
import json
import logging
import os
import platform
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ood_icu.errors import UserError

DRAFT = ".writing-"
#: Machines may share a store, and none can see another's processes.
MACHINE = hashlib.sha256(platform.node().encode()).hexdigest()[:8]
LONGEST_WRITE_SECONDS = 24 * 3600
OWNER_ONLY = 0o600
SILENT_SECONDS = 10
_NUMBER = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?%?")


@contextmanager
def atomic(path: Path, private: bool = False, durable: bool = True) -> Iterator[Path]:
    """Yield a place to write a file or a folder, which becomes `path` only if the block ends.

    Only their owner may read `private` files. Whatever holds a row for each stay is private.
    A file that is not `durable` is written sooner, and may be found damaged after a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with _scratch(path.parent, private) as scratch:
        draft = scratch / path.name
        yield draft
        for file in [draft] if draft.is_file() else filter(Path.is_file, draft.rglob("*")):
            if durable:
                with file.open("rb+") as written:
                    os.fsync(written.fileno())
            if private:
                file.chmod(OWNER_ONLY)
        if path.is_dir():
            path.replace(scratch / ".replaced")
        draft.replace(path)


@contextmanager
def atomic_files(folder: Path) -> Iterator[Path]:
    """Yield a place to write private files, which move into `folder` only if the block ends."""
    with _scratch(folder, private=True) as scratch:
        yield scratch
        for file in scratch.iterdir():
            file.chmod(OWNER_ONLY)
            file.replace(folder / file.name)


@contextmanager
def _scratch(folder: Path, private: bool) -> Iterator[Path]:
    """A folder for drafts that names its writer, so that the next can tell if that was killed."""
    clear_drafts(folder)
    # On Windows, a file that is drafted in a TemporaryDirectory keeps its owner-only access.
    scratch = folder / f"{DRAFT}{MACHINE}-{os.getpid()}-{secrets.token_hex(4)}"
    scratch.mkdir(0o700 if private else 0o777)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Hold a lock file, and say so if that takes a while.

    On a file system without `flock`, the lock of a run that was killed can outlive it.
    """
    file = FileLock(path)
    try:
        held = file.acquire(timeout=SILENT_SECONDS)
    except Timeout:
        notice = "Waiting for another run to let go of %s. If none is running, delete that file."
        logging.getLogger("ood_icu").warning(notice, path)
        held = file.acquire()
    with held:
        yield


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
    """Remove what killed writers left in a folder."""
    for draft in folder.glob(f"{DRAFT}*"):
        with suppress(OSError):  # it is another user's, or has just gone
            if not _is_being_written(draft):
                shutil.rmtree(draft)


def _is_being_written(draft: Path) -> bool:
    writer = re.match(r"(\w+)-(\d+)-", draft.name.removeprefix(DRAFT))
    if not writer:
        return False
    machine, pid = writer.groups()
    is_recent = time.time() - draft.stat().st_mtime < LONGEST_WRITE_SECONDS
    return is_recent and (machine != MACHINE or psutil.pid_exists(int(pid)))


def write_bytes(path: Path, content: bytes, private: bool = False) -> None:
    with atomic(path, private) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def as_json(content: Any) -> Any:
    """`content` as strict JSON would give it back: an undefined number becomes None."""
    return json.loads(json.dumps(content, default=_plain), parse_constant=lambda _: None)


def json_text(content: Any) -> str:
    return json.dumps(as_json(content), indent=1, ensure_ascii=False) + "\n"


def write_json(path: Path, content: Any) -> None:
    write_text(path, json_text(content))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def array_bytes(arrays: Mapping[str, NDArray]) -> bytes:
    """The arrays as a safetensors file. That format needs each one laid out row by row."""
    return save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def write_arrays(path: Path, arrays: Mapping[str, NDArray], durable: bool = True) -> None:
    """Write a private safetensors file, with a checksum."""
    with atomic(path, private=True, durable=durable) as draft:
        draft.write_bytes(array_bytes({**arrays, "sha256": _checksum(arrays)}))


def read_arrays(path: Path) -> dict[str, NDArray]:
    with reading(path, "Restore it from a copy, or delete it."):
        arrays = load(path.read_bytes())
        if not np.array_equal(arrays.pop("sha256"), _checksum(arrays)):
            raise ValueError("it has changed since it was written")
    return arrays


def _checksum(arrays: Mapping[str, NDArray]) -> NDArray:
    content = b"".join(arrays[name].tobytes() for name in sorted(arrays))
    return np.frombuffer(hashlib.sha256(content).digest(), np.uint8)


def write_parquet(path: Path, table: pd.DataFrame, private: bool = False) -> None:
    with atomic(path, private) as draft:
        table.to_parquet(draft, index=False, write_page_checksum=True)


def csv_text(table: pd.DataFrame) -> str:
    """The table as CSV in which no cell can run as a spreadsheet formula."""
    inert = table.rename(columns=_inert)
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biuf":
            inert.isetitem(position, table.iloc[:, position].astype(object).map(_inert))
    return inert.to_csv(index=False, lineterminator="\n")


def write_csv(path: Path, table: pd.DataFrame, private: bool = False) -> None:
    write_bytes(path, csv_text(table).encode(), private)


def _inert(cell: Any) -> Any:
    """The cell, with an apostrophe before it if a spreadsheet would take it for a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and not _NUMBER.fullmatch(cell) else cell


def _plain(value: Any) -> Any:
    """A user's object, such as an estimator, is recorded as it prints, less its address."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return str(value) if isinstance(value, Path) else re.sub(r" at 0x\w+", "", repr(value))
