import subprocess
import sys
from importlib.resources import files

import pytest

from ood_icu.models.spec import LARGE
from ood_icu.workflows.grid import Grid
from ood_icu.workflows.settings import Settings

CHOICES = [
    f"{'+' * (group.name == 'sweep')}{group.name}={choice.name.removesuffix('.yaml')}"
    for group in files("ood_icu.conf").iterdir()
    if group.is_dir()
    for choice in group.iterdir()
    if choice.name.endswith(".yaml")
]


@pytest.mark.parametrize("choice", sorted(CHOICES))
def test_every_choice_composes(command, choice):
    assert "max_epochs: 100" in command("train", "--cfg=job", "--resolve", choice).stdout


def test_the_yaml_and_the_typed_defaults_agree(command, monkeypatch):
    seen = []
    monkeypatch.setattr("ood_icu.workflows.study.study", lambda *arguments: seen.extend(arguments))
    monkeypatch.setattr("ood_icu.cli.terminal.finish", lambda out: None)
    command("study", "study.models=[large]")
    settings, _, grid, _ = seen
    assert settings == Settings()
    assert grid == Grid(models=[LARGE], algorithms=list(Grid.algorithms), seeds=list(Grid.seeds))


@pytest.mark.parametrize(
    "name", ["prepare", "train", "loho", "study", "audit", "report", "predict"]
)
def test_help_shows_an_example_and_the_choices(command, name):
    text = command(name, "--help").stdout
    assert f"ood-icu {name} " in text
    assert "model: large, lightgbm, logistic, sklearn, small" in text


def test_commands_that_do_not_train_do_not_import_torch():
    code = "import sys; from ood_icu import audit, prepare, report; exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
