"""Fetching open data once, into a cache that only ever holds whole files."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import pooch

from ood_icu.data.progress import progress_bars
from ood_icu.errors import UserError


def cache_folder(cache: Path | None, name: str, url: str) -> Path:
    """One folder for each address, so that a mirror's files never pass for another's."""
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
