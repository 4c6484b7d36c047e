"""Open data: fetched once into a cache of whole files, and read loose or packed."""

import gzip
import hashlib
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd
import pooch
import pyarrow as pa
import pyarrow.csv

from ood_icu.errors import UserError
from ood_icu.runtime.console import progress_bars


class SmallFile(NamedTuple):
    #: Its path, or its place in an archive, for messages.
    place: str
    stem: str
    content: bytes


def cache_folder(cache: Path | None, name: str, url: str) -> Path:
    """The folder for downloads from `url`. One mirror's files must never pass for another's."""
    address = hashlib.sha256(url.rstrip("/").encode()).hexdigest()[:8]
    return (cache or pooch.os_cache("ood_icu")).expanduser() / f"{name}-{address}"


def download(url: str, path: Path, is_whole: Callable[[Path], bool]) -> None:
    """Fetch the file of `path`'s name from the folder at `url`, unless it is there already."""
    if path.exists():
        return
    address = f"{url.rstrip('/')}/{path.name}"
    cure = "Try again, or download the files yourself and set data.root to their folder."

    def fetch_and_check(source: str, draft: str, _: object) -> None:
        pooch.HTTPDownloader(timeout=60, chunk_size=1 << 16)(source, draft, None)
        if not is_whole(Path(draft)):
            raise UserError(f"{address} arrived damaged, or is not the published file. {cure}")

    pooch.get_logger().setLevel("WARNING")
    try:
        with progress_bars() as progress:
            progress.add_task(f"Downloading {path.name}", total=None)
            pooch.retrieve(address, None, path.name, path.parent, downloader=fetch_and_check)
    except OSError as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else error.strerror or type(error).__name__
        raise UserError(f"Could not download {address} ({cause}). {cure}") from None


def read_small_files(paths: Iterable[Path], name: re.Pattern) -> Iterator[SmallFile]:
    """Each file whose name matches, among `paths` or inside those that are archives."""
    for path in paths:
        if name.fullmatch(path.name):
            yield SmallFile(str(path), path.stem, path.read_bytes())
            continue
        try:
            for member, content in _members(path):
                if name.fullmatch(member.name):
                    yield SmallFile(f"{member} in {path}", member.stem, content)
        except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{path} is truncated or corrupt ({error}). Download it again."
            ) from None


def read_records(
    records: Sequence[SmallFile], types: Mapping[str, pa.DataType], separator: str, check: Callable
) -> pd.DataFrame:
    """The rows of files whose columns have these `types`, indexed by their file's position.

    They are parsed together. `check` takes their rows, and raises a `ValueError` at a wrong one.
    """

    def parse(records: Sequence[SmallFile]) -> pd.DataFrame:
        expected = separator.join(types).encode()
        bodies, counts = [], []
        for _, _, content in records:
            header, *rows = list(filter(bytes.strip, content.splitlines())) or [b""]
            if not header.rstrip().endswith(expected) or not rows:
                raise ValueError("it lacks the challenge's header, or has no rows")
            bodies.append(b"\n".join(rows) + b"\n")
            counts.append(len(rows))
        table = pyarrow.csv.read_csv(
            pa.BufferReader(b"".join(bodies)),
            pyarrow.csv.ReadOptions(column_names=list(types)),
            pyarrow.csv.ParseOptions(delimiter=separator, quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=types),
        ).to_pandas()
        check(table)
        return table.set_index(np.arange(len(records)).repeat(counts))

    try:
        return parse(records)
    except ValueError:
        for record in records:  # to find the file at fault
            try:
                parse([record])
            except ValueError as error:
                problem = f"{record.place} cannot be read: {str(error)[:100]}"
                raise UserError(f"{problem}. Fetch it again.") from None
        raise


def _members(path: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    """The path and content of each file in a zip or a gzipped tar."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as packed:
            yield from ((PurePosixPath(name), packed.read(name)) for name in packed.namelist())
        return
    # Unpacked in one go, because tarfile stops before the checksum at the end.
    with tarfile.open(fileobj=io.BytesIO(gzip.decompress(path.read_bytes()))) as archive:
        for member in archive:
            file = archive.extractfile(member) if member.isfile() else None
            if file:
                yield PurePosixPath(member.name), file.read()
