"""Sources that come as a small file for each stay, loose or packed."""

import gzip
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from ood_icu.errors import UserError


def read_small_files(paths: Iterable[Path], name: re.Pattern) -> Iterator[tuple[str, str, bytes]]:
    """The place, the stem and the content of each file so named, among and inside `paths`."""
    for path in paths:
        if name.fullmatch(path.name):
            yield str(path), path.stem, path.read_bytes()
            continue
        try:
            for member, content in _members(path):
                if name.fullmatch(member.name):
                    yield f"{member} in {path}", member.stem, content
        except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
            raise UserError(
                f"{path} is truncated or corrupt ({error}). Download it again."
            ) from None


def _members(path: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as packed:
            yield from ((PurePosixPath(name), packed.read(name)) for name in packed.namelist())
        return
    # Unpacked in one go, because tarfile stops before the checksum at the end.
    with tarfile.open(fileobj=io.BytesIO(gzip.decompress(path.read_bytes()))) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                yield PurePosixPath(member.name), file.read()
