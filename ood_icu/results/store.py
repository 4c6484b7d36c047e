"""The store: prepared cohorts and trained members, shared by every command and sweep job.

hashes/KEY            a file's SHA-256, by its path, size and modification time
cohorts/KEY/          a prepared cohort
members/KEY/model/    a finished model; beside it its scores, or until then its checkpoint
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from ood_icu.data.cohort import Cohort, Source
from ood_icu.data.cohort_files import load_cohort, save_cohort
from ood_icu.errors import UserError
from ood_icu.results import files
from ood_icu.results.identity import class_code, digest, package_code

DEFAULT_STORE = Path("outputs/store")


class Prepared(NamedTuple):
    cohort: Cohort
    key: str
    inputs: dict[str, str]  # each input file's SHA-256, by name


@dataclass(frozen=True)
class Store:
    path: Path

    def cohort(self, source: Source, task: str | None) -> Prepared:
        paths = source.files()
        with ThreadPoolExecutor() as pool:
            hashes = dict(zip(paths, pool.map(self.file_hash, paths), strict=True))
        code = package_code("data"), class_code(type(source))
        key = digest(source, task, [(path.name, sha) for path, sha in hashes.items()], code)
        folder = self.path / "cohorts" / key
        with self._lock(key):
            if not folder.exists():
                cohort = source.read(task, hashes)
                with files.atomic(folder) as draft:
                    draft.mkdir()
                    save_cohort(cohort, draft)
                del cohort
        with self._trusting(
            folder
        ):  # read back even when new, so that a first run is like the rest
            cohort = load_cohort(folder)
        return Prepared(cohort, key, {path.name: sha for path, sha in hashes.items()})

    def file_hash(self, path: Path) -> str:
        status = path.stat()
        note = (
            self.path / "hashes" / digest(str(path.resolve()), status.st_size, status.st_mtime_ns)
        )
        if note.exists():
            return note.read_text()
        with path.open("rb") as file:
            sha = hashlib.file_digest(file, "sha256").hexdigest()
        if status.st_size > 2**20:  # a small file is hashed sooner than looked up
            files.write_text(note, sha)
        return sha

    def model_folder(self, key: str) -> Path:
        return self.path / "members" / key / "model"

    def scores(self, key: str, rows: NDArray, compute: Callable[[], NDArray]) -> NDArray:
        """A finished model's log odds on these rows of its cohort."""
        path = self.path / "members" / key / f"scores-{digest(rows)}.safetensors"
        if not path.exists():
            files.write_bytes(path, save({"scores": compute()}))
        with self._trusting(path):
            return load(path.read_bytes())["scores"]

    def checkpoint(self, key: str) -> tuple[dict[str, NDArray], dict[str, Any]] | None:
        try:
            arrays = load(self._checkpoint(key).read_bytes())
        except (FileNotFoundError, SafetensorError):
            return None
        return arrays, json.loads(arrays.pop("facts").tobytes())

    def save_checkpoint(self, key: str, arrays: Mapping[str, NDArray], facts: Mapping) -> None:
        text = np.frombuffer(json.dumps(facts).encode(), np.uint8)
        files.write_bytes(self._checkpoint(key), save({**arrays, "facts": text}))

    def drop_checkpoint(self, key: str) -> None:
        self._checkpoint(key).unlink(missing_ok=True)

    @contextmanager
    def claim(self, keys: Sequence[str], most: int) -> Iterator[list[str]]:
        """Lock up to `most` members that no other process is training, or else wait for the first.

        Waiting with no lock held is what keeps racing sweeps from deadlock.
        """
        with ExitStack() as held:
            mine: list[str] = []
            for key in keys:
                if len(mine) < most:
                    with suppress(Timeout):
                        held.enter_context(self._lock(key).acquire(blocking=False))
                        mine.append(key)
            if not mine:
                held.enter_context(self._lock(keys[0]))
                mine = [keys[0]]
            for model in map(self.model_folder, mine):
                if not model.exists():
                    files.clear_drafts(model.parent)
            yield mine

    def _checkpoint(self, key: str) -> Path:
        return self.path / "members" / key / "checkpoint.safetensors"

    def _lock(self, key: str) -> FileLock:
        (self.path / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.path / "locks" / key)

    @contextmanager
    def _trusting(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, SafetensorError) as error:
            raise UserError(f"{path} is damaged ({error}). Delete it and run again.") from None
