"""Finding eICU's tables in a user's folder, and checking them against PhysioNet's hashes."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from ood_icu.data.eicu.layouts import LAYOUTS
from ood_icu.errors import UserError

CHECKSUMS = "SHA256SUMS.txt"
#: The simulator leaves this file, so that no result from its tables can pass for a real one.
SIMULATED = "SIMULATED.json"
#: In order of preference: PhysioNet's own files first, since they can be checked.
SUFFIXES = (".csv.gz", ".parquet", ".csv")


def find_tables(root: Path, names: Sequence[str]) -> dict[str, Path]:
    if not root.is_dir():
        raise UserError(f"data.root: {root} is not a folder. Name the one with patient.csv.gz.")
    files = {path.name.lower(): path for path in sorted(root.iterdir()) if path.is_file()}
    found = {
        name: files[spelled]
        for name in ("patient", "hospital", *LAYOUTS)
        for suffix in reversed(SUFFIXES)
        if (spelled := name.lower() + suffix) in files
    }
    for name in names:
        if name not in found:
            present = ",".join(table for table in LAYOUTS if table in found)
            other = f", or read what is there: 'data.tables=[{present}]'"
            raise UserError(
                f"{root} has no table {name} ({name}.csv.gz, .csv or .parquet). "
                f"Add it{other if present and name in LAYOUTS else ''}."
            )
    return {name: found[name] for name in names}


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_hashes(root: Path, paths: Sequence[Path], hashes: Mapping[Path, str]) -> None:
    """Check each file that the folder's own list names, hashing any that `hashes` lacks."""
    if not (root / CHECKSUMS).is_file():
        return
    lines = (root / CHECKSUMS).read_text("utf-8-sig", errors="replace").lower().splitlines()
    entries = (line.split(maxsplit=1) for line in lines if len(line.split()) > 1)
    published = {name.strip().lstrip("*").removeprefix("./"): digest for digest, name in entries}
    for path in paths:
        expected = published.get(path.name.lower())
        if expected and (hashes.get(path) or sha256(path)) != expected:
            raise UserError(
                f"{path} does not match its checksum in {CHECKSUMS}: it is truncated, corrupt or "
                "edited. Download it again or, if the edit is yours, remove its line there."
            )
