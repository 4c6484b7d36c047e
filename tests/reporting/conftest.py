import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from benchmarks.simulated.sites import simulate
from benchmarks.wandb_server import mock_wandb
from ood_icu.data.synthetic import Synthetic
from ood_icu.workflows.audit import audit, validate
from tests.reporting.wandb_files import records

ODD_NAMES = (
    "</script><script>document.title='run'</script>",
    '<img src=x onerror="document.title=1"> & Co',
    r"\input{x} 50% $a_b^c$ #1 ~",
    "=1+1",
    "[St. Mary's] --> {{ 7 * 7 }}",
    "Hôpital Nord",
    "constructor",
    "007",
)


@dataclass(frozen=True)
class OddCohort:
    """Simulated stays that pass for simulated eICU, at sites with awkward names."""

    root: Path

    def files(self):
        return []

    def read(self, task, hashes):
        cohort = Synthetic(sites=len(ODD_NAMES), stays=2400).read(task, hashes)
        names = dict(zip(sorted(cohort.truth), ODD_NAMES, strict=True))
        ids = [f"stay-{row:05}" for row in range(len(cohort))]
        return replace(
            cohort,
            stays=cohort.stays.assign(
                site=cohort.stays["site"].map(names), stay_id=ids, patient_id=ids
            ),
            source="eicu",
            truth={names[site]: planted for site, planted in cohort.truth.items()},
            default_split={"train": list(ODD_NAMES[3:]), "test": list(ODD_NAMES[:3])},
        )


@pytest.fixture(scope="session")
def odd_names():
    return ODD_NAMES


@pytest.fixture(scope="session", autouse=True)
def private_wandb(tmp_path_factory):
    """Keeps W&B away from the settings, keys and caches of whoever runs the tests."""
    home = tmp_path_factory.mktemp("wandb_home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "NETRC"):
            patch.setenv(name, str(home / name))
        yield


@pytest.fixture(scope="session")
def studied(tmp_path_factory):
    """A tiny study with every section, logged to W&B offline."""
    from ood_icu.config import TrainerSettings
    from ood_icu.config.model import SMALL
    from ood_icu.reporting.tracking.tracker import WandbTracker
    from ood_icu.workflows.grid import Grid
    from ood_icu.workflows.settings import Settings
    from ood_icu.workflows.study import study

    home = tmp_path_factory.mktemp("study")
    settings = Settings(
        OddCohort(home / "raw"), trainer=TrainerSettings(max_epochs=2), store=home / "store"
    )
    large = replace(SMALL, name="large", learning_rate=0.003)  # only the name matters here
    grid = Grid(models=[large, SMALL], seeds=[0, 1], local_curve=True, paper_splits=True)
    grid = replace(grid, transfer=True, rivals=[large])
    return study(settings, home / "out", grid, [WandbTracker()])


@pytest.fixture(scope="session")
def audited(tmp_path_factory):
    """An audit of 127 sites, with its report."""
    home = tmp_path_factory.mktemp("audit")
    simulate(0, "degraded", "inflated").predictions().to_parquet(home / "scores.parquet")
    return audit(home / "scores.parquet", home / "out", threshold=0.2)


@pytest.fixture(scope="session")
def hospitals(stroke_trial):
    """The stroke trial's own predictions at its 464 hospitals, within their countries."""
    return validate(stroke_trial, site="HOSPNUM", score="EXPDD", within="COUNTRY")


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    quiet = "gpu quic background-networking component-update sync"
    flags = ["--no-first-run", *(f"--disable-{name}" for name in quiet.split())]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def command(tmp_path):
    def run(*arguments, **environment):
        inherited = {k: v for k, v in os.environ.items() if "WANDB" not in k or "_DIR" in k}
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=inherited | environment,
            capture_output=True,
            text=True,
        )

    return run


@dataclass
class OfflineRun:
    folder: Path
    name: str = ""
    group: str = ""
    job_type: str = ""
    host: str = ""
    exit_code: int | None = None
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    history: list = field(default_factory=list)


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.fixture(scope="session")
def offline_runs():
    def read(path):
        run = OfflineRun(path.parent)
        for record in records(path):
            if record.HasField("run"):
                run.name, run.group = record.run.display_name, record.run.run_group
                run.job_type, run.host = record.run.job_type, record.run.host
                run.config |= values(record.run.config.update)
            elif record.HasField("history"):
                run.history.append(values(record.history.item))
            elif record.HasField("exit"):
                run.exit_code = record.exit.exit_code
            run.summary |= values(record.summary.update)
        return run

    return lambda out: [read(path) for path in sorted(out.glob("wandb/*/*.wandb"))]


@pytest.fixture
def server():
    with mock_wandb() as mock:
        yield mock
