"""The store: prepared cohorts and trained models, shared by every command and sweep job.

hashes/KEY           a large file's SHA-256, by its path, size and times
cohorts/KEY/         a prepared cohort
models/KEY/model/    a finished model; beside it its scores, or until then its checkpoint
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from ood_icu.store import files
from ood_icu.store.identity import digest

#: A smaller file is hashed sooner than its hash is looked up.
LARGE_FILE = 2**20


@dataclass(frozen=True)
class Store:
    path: Path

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
            claimed: list[str] = []
            for key in keys:
                if len(claimed) < most:
                    with suppress(Timeout):
                        held.enter_context(FileLock(self.lock_file(key)).acquire(blocking=False))
                        claimed.append(key)
            if not claimed:
                held.enter_context(files.lock(self.lock_file(keys[0])))
                claimed = [keys[0]]
            yield claimed

    def lock_file(self, key: str) -> Path:
        (self.path / "locks").mkdir(parents=True, exist_ok=True)
        return self.path / "locks" / key
