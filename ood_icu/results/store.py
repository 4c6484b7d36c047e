"""The store: prepared cohorts and trained models, shared by every command and sweep job.

hashes/KEY           a large file's SHA-256, by its path, size and times
cohorts/KEY/         a prepared cohort
models/KEY/model/    a finished model; beside it its scores, or until then its checkpoint
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from ood_icu.data.cohort import Cohort, Source, load_cohort, save_cohort
from ood_icu.results import files
from ood_icu.results.identity import class_code, digest, package_code

#: A smaller file is hashed sooner than its hash is looked up.
LARGE_FILE = 2**20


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
        inputs = dict(zip(distinct_names(list(hashes)), hashes.values(), strict=True))
        code = package_code("data"), class_code(type(source))
        key = digest(source, task, list(inputs.items()), code)
        folder = self.path / "cohorts" / key
        with files.lock(self._lock_file(key)):
            if not folder.exists():
                cohort = source.read(task, hashes)
                with files.atomic(folder, private=True) as draft:
                    draft.mkdir()
                    save_cohort(cohort, draft)
                del cohort
        # It is read back even when new, so that a first run is like the rest.
        with files.reading(folder, "Delete it and run again."):
            return Prepared(load_cohort(folder), key, inputs)

    def file_hash(self, path: Path) -> str:
        status = path.stat()
        if status.st_size <= LARGE_FILE:
            return files.sha256(path)
        # A program can set a file's modification time back, but not the time of its last change.
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
        note = self.path / "hashes" / digest(str(path.resolve()), stamp)
        if not note.exists():
            files.write_text(note, files.sha256(path))
        return note.read_text()

    def model_folder(self, key: str) -> Path:
        return self.path / "models" / key

    @contextmanager
    def claim(self, keys: Sequence[str], most: int) -> Iterator[list[str]]:
        """Lock up to `most` models that no other process is training, or else wait for the first.

        Waiting with no lock held is what keeps racing sweeps from deadlock.
        """
        with ExitStack() as held:
            mine: list[str] = []
            for key in keys:
                if len(mine) < most:
                    with suppress(Timeout):
                        held.enter_context(FileLock(self._lock_file(key)).acquire(blocking=False))
                        mine.append(key)
            if not mine:
                held.enter_context(files.lock(self._lock_file(keys[0])))
                mine = [keys[0]]
            yield mine

    def _lock_file(self, key: str) -> Path:
        (self.path / "locks").mkdir(parents=True, exist_ok=True)
        return self.path / "locks" / key


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name or, if another has it too, its path from the folder that holds them all."""
    counts = Counter(path.name for path in paths)
    twins = [path.absolute() for path in paths if counts[path.name] > 1]
    common = os.path.commonpath(twins) if twins else ""
    return [
        path.absolute().relative_to(common).as_posix() if counts[path.name] > 1 else path.name
        for path in paths
    ]
