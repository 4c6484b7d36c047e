"""W&B, read back from its offline files or heard by a mock on loopback."""

import getpass
import json
import re
import socket
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from ood_icu.errors import UserError
from ood_icu.reporting.tracking import session, tracker
from ood_icu.reporting.tracking.session import WandbSettings, load_wandb, run_settings
from ood_icu.reporting.tracking.tracker import WandbTracker
from ood_icu.results.result import Result
from ood_icu.training.observer import ModelRecord
from tests.reporting.wandb_files import records

RECORD = ModelRecord(
    **dict.fromkeys(("split", "local_stays")),
    **{"stage": "loho", "holdout": "A", "scenario": "erm", "sampling": "imbalanced"},
    **{"model": "small", "algorithm": "erm", "strength": 0.0, "seed": 0},
    **{"train_stays": 100, "val_stays": 20, "auroc": 0.75},
    curve=[{"train_loss": 0.5, "val_loss": 0.4, "val_auroc": None}],
)
ONLINE = """
from ood_icu.reporting.tracking.session import WandbSettings
from ood_icu.reporting.tracking.tracker import WandbTracker
from ood_icu.results.result import Result
from ood_icu.training.observer import ModelRecord

folder, tracker = Result.open("out"), WandbTracker(WandbSettings("online"), print)
tracker.start(folder)
for record in {records!r}:
    tracker.model(record)
tracker.end(folder)
"""


@pytest.fixture
def folder(tmp_path):
    result = Result.of("loho", {"task": "mortality"}, {}).add(source="synthetic", simulated=True)
    return result.save(tmp_path / "out")


def track(folder, *records, warn=print):
    observer = WandbTracker(warn=warn)
    observer.start(folder)
    for record in records:
        observer.model(record)
    observer.end(folder)


def private(out):
    """A pattern for a stay, this user, this machine, or a path on it."""
    names = {getpass.getuser(), socket.gethostname()}
    paths = {str(out.parent), str(Path.home()), str(Path.cwd()), sys.prefix}
    words = [rf"\b{re.escape(name)}\b" for name in names]
    return "|".join([*words, *map(re.escape, paths), "stay-0"])


def assert_private(out):
    files = [path for path in (out / "wandb").rglob("*") if path.is_file()]
    assert files
    for path in files:
        # Between its records a .wandb file has checksums, which can spell a short name by chance.
        is_log = path.suffix == ".wandb"
        text = "".join(map(str, records(path))) if is_log else path.read_text(errors="replace")
        assert not re.search(private(out), text), path


def test_a_study_has_a_run_for_each_model_equal_to_its_files(studied, offline_runs):
    runs, models = offline_runs(studied.path), studied.table("models")
    assert "remedies" in set(models["stage"])
    models = models[models["stage"] != "remedies"]
    curves = studied.table("learning_curves").groupby("name")
    by_name = {run.name: run for run in runs}
    assert len(runs) == len(models) + 1
    assert set(by_name) == {*models["name"], "summary"}
    assert len({run.group for run in runs}) == 1
    assert runs[0].group.startswith("study-")
    for model in models.astype(object).where(models.notna(), None).to_dict("records"):
        run = by_name[model["name"]]
        for name in ("scenario", "model", "sampling", "holdout", "seed", "split"):
            assert run.config[name] == model[name]
        for name in ("auroc", "val_auroc", "epochs", "train_stays"):
            assert run.summary.get(name) == model[name]
        assert (run.job_type, run.exit_code) == (model["stage"], 0)
        if model["scenario"] != "recalibrate":
            curve = curves.get_group(model["name"])[["epoch", "val_loss"]].to_numpy().tolist()
            assert [[step["epoch"], step["curve/val_loss"]] for step in run.history] == curve


def test_the_summary_run_holds_the_tables_and_charts(studied, offline_runs):
    (run,) = [run for run in offline_runs(studied.path) if run.job_type == "summary"]
    for name in tracker.TABLES:
        logged = json.loads((run.folder / "files" / run.summary[f"{name}.path"]).read_text())
        table, expected = (
            pd.DataFrame(logged["data"], columns=logged["columns"]),
            studied.table(name),
        )
        pd.testing.assert_frame_equal(table.astype(expected.dtypes), expected)
    for name in tracker.CHARTS:
        assert "<svg" in (run.folder / "files" / run.summary[f"charts/{name}.path"]).read_text()
    assert run.summary["do_sites_differ"] == studied.facts["ranking"]["sentence"]


def test_a_study_tells_nothing_private(studied):
    assert studied.facts["config"]["data"]["root"].startswith(str(studied.path.parent))
    assert_private(studied.path)


@pytest.mark.slow
def test_the_jobs_of_a_multirun_have_their_own_runs_in_one_group(command, tmp_path, offline_runs):
    small = "data.sites=4", "data.stays=600", "trainer.max_epochs=2"
    second_task = {"SLURM_PROCID": "1"}  # where a logger made for several ranks would say nothing
    done = command("-m", "ood_icu.train", "-m", "holdout=H1,H2", *small, "out=sweep", **second_task)
    assert done.returncode == 0, done.stderr
    assert "wandb" not in done.stdout + done.stderr
    groups = set()
    for job, holdout in enumerate(["H1", "H2"]):
        (run,) = offline_runs(out := tmp_path / "sweep" / str(job))
        assert run.config["holdout"] == holdout
        assert run.summary["auroc"] == json.loads((out / "metrics.json").read_text())["auroc"]
        assert [step["epoch"] for step in run.history] == [1, 2]
        assert_private(out)
        groups.add(run.group)
    assert len(groups) == 1


def test_a_failed_model_shows_as_failed_until_it_succeeds(folder, offline_runs):
    reason = f"It raised OSError: cannot read {folder.path}/weights"
    track(folder, replace(RECORD, failure=reason, auroc=None, curve=[]))
    (run,) = offline_runs(folder.path)
    assert (run.exit_code, run.summary["failure"]) == (1, "It raised OSError. See models.csv.")
    assert_private(folder.path)
    track(folder, RECORD)
    (run,) = offline_runs(folder.path)
    assert (run.exit_code, run.summary["auroc"]) == (0, 0.75)
    assert "failure" not in run.summary


def test_a_resumed_command_logs_only_what_is_missing(folder, offline_runs):
    track(folder, RECORD)
    (first,) = folder.path.glob("wandb/*/*.wandb")
    written = first.read_bytes()
    track(folder, replace(RECORD, reused=True), replace(RECORD, holdout="B"))
    runs = offline_runs(folder.path)
    assert sorted(run.name for run in runs) == ["fold A", "fold B"]
    assert runs[0].group == runs[1].group
    assert first.read_bytes() == written


def test_a_fault_is_told_once_and_the_next_command_mends_it(folder, offline_runs, monkeypatch):
    said, records = [], (RECORD, replace(RECORD, holdout="B"))
    with monkeypatch.context() as patch:
        patch.setattr(session, "_fill", lambda *_: 1 / 0)
        track(folder, *records, warn=said.append)
    assert len(said) == 1
    assert "division by zero" in said[0]
    track(folder, *records)
    assert [run.summary["auroc"] for run in offline_runs(folder.path)] == [0.75, 0.75]


def test_a_notebooks_own_run_is_left_alone(folder, tmp_path, offline_runs):
    wandb = load_wandb()
    with wandb.init(dir=tmp_path, settings=run_settings("offline")) as own:
        track(folder, RECORD)
        assert wandb.run is own
    assert [run.history for run in offline_runs(tmp_path)] == [[]]
    assert [run.name for run in offline_runs(folder.path)] == ["fold A"]


@pytest.mark.parametrize("settings", [{"mode": "on"}, {"project": "a/b"}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(UserError, match=f"logger.{next(iter(settings))}"):
        WandbSettings(**settings)


@pytest.mark.slow
def test_online_runs_reach_the_server_until_it_refuses(command, folder, server):
    server.refuses = ["fold B"]
    records = [replace(RECORD, holdout=name) for name in "ABC"]
    done = command("-c", ONLINE.format(records=records), **server.environment)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Logging to W&B has stopped") == 1
    heard = json.dumps(server.calls)
    assert "fold A" in heard
    assert "curve/val_loss" in heard
    assert "fold C" not in heard
    assert not re.search(private(folder.path), heard)
