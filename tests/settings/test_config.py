import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

from ood_icu.config.keys import chosen
from ood_icu.config.model import LARGE
from ood_icu.reporting.tracking.session import WandbSettings
from ood_icu.workflows.grid import Grid
from ood_icu.workflows.settings import Settings

CHOICES = [
    f"{'+' * (group.name == 'sweep')}{group.name}={choice.name.removesuffix('.yaml')}"
    for group in files("ood_icu.conf").iterdir()
    if group.is_dir()
    for choice in group.iterdir()
    if choice.name.endswith(".yaml")
]
NOT_FOR_ONE_JOB = {choice for choice in CHOICES if choice.startswith(("+sweep", "launcher"))}


@pytest.mark.slow
@pytest.mark.parametrize("choice", sorted(set(CHOICES) - NOT_FOR_ONE_JOB))
def test_every_choice_builds_the_settings(command, monkeypatch, choice):
    built = []
    monkeypatch.setattr(
        "ood_icu.workflows.train.train", lambda settings, *_: built.append(settings)
    )
    monkeypatch.setattr("ood_icu.cli.terminal.finish", lambda result: None)
    command("train", choice)
    (settings,) = built
    settings.algorithm.build()
    assert settings.model.kind


@pytest.mark.parametrize("choice", sorted(NOT_FOR_ONE_JOB))
def test_every_choice_for_a_multirun_composes(command, choice):
    assert "max_epochs: 100" in command("train", "--cfg=job", "--resolve", choice).stdout


def test_the_yaml_and_the_typed_defaults_agree(command, monkeypatch):
    seen = []
    monkeypatch.setattr("ood_icu.workflows.study.study", lambda *arguments: seen.extend(arguments))
    monkeypatch.setattr("ood_icu.cli.terminal.finish", lambda out: None)
    command("study", "study.models=[large]")
    settings, _, grid, _ = seen
    assert settings == Settings()
    assert grid == Grid(models=[LARGE])
    assert WandbSettings.of(chosen("logger", "wandb")) == WandbSettings()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["prepare", "train", "loho", "study", "audit", "report", "predict"]
)
def test_help_shows_an_example_and_the_choices(command, name):
    text = command(name, "--help").stdout
    assert f"ood-icu {name} " in text
    assert "model: large, lightgbm, logistic" in text


def test_help_lists_the_users_own_choices(command):
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/deep.yaml").touch()
    text = command("train", "seed=1", "--config-dir=mine", "-h").stdout
    assert "model: deep, large, lightgbm" in text


@pytest.mark.slow
def test_commands_that_do_not_train_do_not_import_torch():
    code = "import sys; from ood_icu.workflows import audit, prepare, report\n"
    code += "exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def imports_of(*arguments, **options):
    """The exit status and output of `ood-icu`, and the packages that it imported."""
    line = [sys.executable, "-X", "importtime", "-m", "ood_icu", *arguments]
    done = subprocess.run(line, capture_output=True, text=True, **options)
    packages = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    return done.returncode, done.stdout, packages


@pytest.mark.parametrize(
    ("arguments", "status", "shown"),
    [
        ([], 0, "  predict "),
        (["loho", "--help"], 0, "tune"),
        (["study", "sed=1"], 1, ""),
        (["lohoo"], 1, ""),
    ],
)
def test_help_and_a_mistyped_key_import_nothing_slow(tmp_path, arguments, status, shown):
    found, text, packages = imports_of(*arguments, cwd=tmp_path)
    assert (found, shown in text) == (status, True)
    assert packages.isdisjoint({"torch", "pandas", "pydantic"})


@pytest.mark.slow
def test_a_baseline_or_a_stored_network_imports_no_torch(command):
    arguments = "data.sites=4", "data.stays=400", "trainer.max_epochs=1", "logger=wandb"
    command("loho", *arguments)
    for model in "small", "logistic":
        status, _, packages = imports_of("loho", *arguments, f"model={model}")
        assert (status, "pandas" in packages, "torch" in packages) == (0, True, False)
