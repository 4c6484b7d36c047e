"""Cohorts in the store, so that a source is read only once."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ood_icu.data.cohort.cohort import Cohort, Source, load_cohort, save_cohort
from ood_icu.store import files
from ood_icu.store.identity import class_code, digest, package_code
from ood_icu.store.store import Store


class Prepared(NamedTuple):
    """A stored cohort, with its key in the store."""

    cohort: Cohort
    key: str
    inputs: dict[str, str]  # each input file's SHA-256, by name


def stored_cohort(store: Store, source: Source, task: str | None) -> Prepared:
    """The source's cohort, which is read and put in the store unless it is there already."""
    hashes = {path: store.file_hash(path) for path in source.files()}
    inputs = dict(zip(distinct_names(list(hashes)), hashes.values(), strict=True))
    code = package_code("data"), class_code(type(source))
    key = digest(source, task, list(inputs.items()), code)
    folder = store.path / "cohorts" / key
    with files.lock(store.lock_file(key)):
        if not folder.exists():
            cohort = source.read(task, hashes)
            with files.atomic(folder, private=True) as draft:
                draft.mkdir()
                save_cohort(cohort, draft)
            del cohort  # so that memory never holds two copies
    # It is read back even when new, so that a first run is like the rest.
    with files.reading(folder, "Delete it and run again."):
        return Prepared(load_cohort(folder), key, inputs)


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name or, if another has it too, its path from the folder that holds them all."""
    counts = Counter(path.name for path in paths)
    namesakes = [path.absolute() for path in paths if counts[path.name] > 1]
    common = os.path.commonpath(namesakes) if namesakes else ""
    return [
        path.absolute().relative_to(common).as_posix() if counts[path.name] > 1 else path.name
        for path in paths
    ]
