"""Run the guides' commands, and keep a picture of what each gives.

    python -m docs.pictures.draw [GUIDE ...]

`stroke-trial` needs that data, from the folder that OOD_ICU_TEST_DATA names or else downloaded.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
#: For each guide, one of its figures, or a page and the part of it to show.
PICTURES = {
    "audit": ("audit/report.html", None),
    "summaries": ("consortium/figures/forest.svg", None),
    "hourly": ("alarms/figures/alarm_curve.svg", None),
    "monitoring": ("watch/report.html", "#site-West"),
    "horizon": ("by28/figures/calibration_curve.svg", None),
    "study": ("study/figures/remedies.svg", None),
    "paper": ("study/figures/paired_differences.svg", None),
    "models": ("compared/figures/rivals.svg", None),
    "handover": ("checked/figures/calibration_curve.svg", None),
    "sweeps": ("ranked/figures/suppl4_ranking.svg", None),
    "objective": ("compared/figures/results.svg", None),
    "stroke-trial": ("trial/report.html", None),
}


def commands(guide):
    if guide == "stroke-trial":
        data = os.environ.get("OOD_ICU_TEST_DATA")
        root = [f"data.root={Path(data).resolve() / 'ist'}"] if data else []
        return [" ".join(["ood-icu study data=ist out=trial", *root])]
    text = (ROOT / "docs" / "guides" / f"{guide}.md").read_text("utf-8")
    return re.findall(r"```sh\n(.*?)```", text, re.DOTALL)


def photograph(page_file, part, picture):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1060, "height": 860}, device_scale_factor=1.25)
        page.goto(page_file.as_uri() + (part or ""))
        if part:
            page.locator(part).get_by_text("Details").click()
        (page.locator(part) if part else page).screenshot(path=picture)


def draw(guide):
    name, part = PICTURES[guide]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "examples").symlink_to(ROOT / "examples")
        source, blocks = Path(folder, name), iter(commands(guide))
        while not source.exists():
            line = "bash", "-ec", next(blocks)
            subprocess.run(line, cwd=folder, env=os.environ | {"PATH": path}, check=True)
        if source.suffix == ".svg":
            shutil.copy(source, HERE / f"{guide}.svg")
        else:
            photograph(source, part, HERE / f"{guide}.png")


if __name__ == "__main__":
    for each in sys.argv[1:] or PICTURES:
        draw(each)
