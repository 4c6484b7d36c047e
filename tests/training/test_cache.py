"""A stored model is reused only while the code that shaped it is unchanged."""

import re
from pathlib import Path

import ood_icu
from ood_icu.training.model import CODE_FOLDERS

#: These write files, word errors and run processes, and compute nothing of a model.
PLUMBING = {"errors", "runtime", "store"}


def test_the_key_covers_every_folder_that_training_and_the_models_import():
    package = Path(ood_icu.__file__).parent
    files = [*package.glob("training/**/*.py"), *package.glob("models/**/*.py")]
    source = "".join(file.read_text("utf-8") for file in files)
    imported = set(re.findall(r"from ood_icu\.(\w+)", source))
    assert "config" in imported
    assert imported - PLUMBING <= set(CODE_FOLDERS)
    assert all((package / folder).is_dir() for folder in CODE_FOLDERS)
