"""The package works outside the checkout, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_installed(tmp_path, way):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in "ood_icu", "conf":
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for file in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / file, source)
    if way == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "-w", tmp_path, source], check=True)
        (package,) = tmp_path.glob("*.whl")
    else:
        git = "git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"
        for step in ["init", "-q"], ["add", "."], ["commit", "-qm", "All"]:
            subprocess.run([*git, *step], check=True)
        package = f"git+{source.as_uri()}"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", site, package], check=True)

    def shipped(root, *folders):
        paths = (path for folder in folders for path in (root / folder).rglob("*.*"))
        return sorted(path.name for path in paths if path.suffix != ".pyc")

    assert shipped(site, "ood_icu") == shipped(ROOT, "ood_icu", "conf")
    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = subprocess.check_output(
        [sys.executable, "-c", "import ood_icu.conf as c; print(c.__file__)"], **elsewhere
    )
    assert where.startswith(str(site))

    def run(name, *keys):
        program = ("-m", f"ood_icu.{name}") if way == "git" else (site / "bin" / "ood-icu", name)
        out = subprocess.check_output([sys.executable, *program, *keys], **elsewhere)
        return Path(out.splitlines()[-1])

    quick = "trainer.max_epochs=1", "study.seeds=[0]", "study.scenarios=[erm,ermid]"
    study = run("study", "data.sites=4", "data.stays=1200", *quick)
    audit = run("audit", f"predictions={study / 'loho_predictions.parquet'}")
    for out in study, audit:
        assert "be used at each site?</h1>" in (out / "report.html").read_text("utf-8")
        assert out.is_relative_to(tmp_path / "outputs")
