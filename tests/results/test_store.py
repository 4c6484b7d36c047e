import importlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import SoftFileLock

from ood_icu.data.cohort.cohort import distinct_names, stored_cohort
from ood_icu.data.cohort.contents import Task
from ood_icu.data.synthetic import Synthetic
from ood_icu.store import files
from ood_icu.store.identity import class_code
from ood_icu.store.store import Store


@dataclass(frozen=True)
class Sized:
    """A source whose one file says how many stays it has."""

    root: Path

    def files(self):
        return [self.root / "size"]

    def read(self, task, hashes):
        with (self.root / "reads").open("a") as log:
            log.write("x")
        return Synthetic(4, int((self.root / "size").read_text())).read(task, {})


def test_a_cohort_is_read_once_wherever_it_lies_and_again_when_it_changes(tmp_path):
    store, root = Store(tmp_path / "store"), tmp_path / "first"
    root.mkdir()
    (root / "size").write_text("200")
    stored_cohort(store, Sized(root), Task.mortality)
    root = root.rename(tmp_path / "moved")
    assert len(stored_cohort(store, Sized(root), Task.mortality).cohort) == 200
    assert (root / "reads").read_text() == "x"
    (root / "size").write_text("201")
    assert len(stored_cohort(store, Sized(root), Task.mortality).cohort) == 201


def test_a_large_file_edited_at_the_same_size_and_time_gets_a_new_hash(tmp_path):
    store, path = Store(tmp_path / "store"), tmp_path / "big"

    def hashed(byte):
        path.write_bytes(byte * 2**21)
        os.utime(path, (1, 1))
        return store.file_hash(path)

    assert hashed(b"a") != hashed(b"b") == store.file_hash(path)
    assert len(list((store.path / "hashes").iterdir())) == 2


def test_files_of_one_name_are_told_apart():
    paths = [Path("/d/a/0.csv"), Path("/d/b/0.csv"), Path("/e/labels.csv")]
    assert distinct_names(paths) == ["a/0.csv", "b/0.csv", "labels.csv"]


def test_a_models_code_includes_the_modules_that_it_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_net.py").write_text("class Net:\n def run(self): from own_sizes import WIDTH")

    def code(width):
        (tmp_path / "own_sizes.py").write_text(f"WIDTH = {width}")
        for name in "own_net", "own_sizes":
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return class_code(importlib.import_module("own_net").Net)

    assert code(1) == code(1) != code(22)


@pytest.mark.parametrize("folder", ["site-packages", "dist-packages"])
def test_an_installed_library_is_not_read_as_the_users_code(tmp_path, monkeypatch, folder):
    name = f"library_in_{folder[:4]}"
    (library := tmp_path / folder / name).mkdir(parents=True)
    (library / "__init__.py").write_text("def later(): from .windows import only")
    (library / "windows.py").write_text("raise RuntimeError('not for this system')")
    (tmp_path / f"uses_{name}.py").write_text(f"import {name}\nclass Net: pass")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(library.parent)
    net = importlib.import_module(f"uses_{name}").Net
    before = class_code(net)
    (library / "__init__.py").write_text("")
    assert class_code(net) == before


def test_a_write_clears_the_drafts_of_dead_writers_alone(tmp_path, monkeypatch):
    def drafts():
        return set(tmp_path.glob(".writing-*"))

    (tmp_path / ".writing-ab12cd34").mkdir()
    with files.atomic(tmp_path / "slow") as slow:
        slow.write_text("whole")
        (elsewhere := tmp_path / ".writing-another-1-x").mkdir()
        files.write_text(tmp_path / "quick", "")
        assert drafts() == {slow.parent, elsewhere}
    slow.parent.mkdir()
    monkeypatch.setattr("psutil.pid_exists", lambda pid: False)
    files.write_text(tmp_path / "quick", "")
    assert drafts() == {elsewhere}
    os.utime(elsewhere, (1, 1))
    files.write_text(tmp_path / "quick", "")
    assert not drafts()


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    files.write_text(tmp_path / "result", "old")
    with pytest.raises(OSError, match="full"), files.atomic(tmp_path / "result") as draft:
        draft.write_text("half")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_long_wait_for_a_lock_names_it(tmp_path, monkeypatch, caplog):
    """Without flock a lock is only a file, which a run killed on another machine leaves behind."""
    monkeypatch.setattr(files, "FileLock", SoftFileLock)
    monkeypatch.setattr(files, "SILENT_SECONDS", 0.01)
    (stale := tmp_path / "lock").write_text("1\nanother-machine\n")
    monkeypatch.setattr(caplog.handler, "flush", lambda: stale.unlink(missing_ok=True))
    with files.lock(stale):
        assert f"{stale}. If none is running, delete" in caplog.text
