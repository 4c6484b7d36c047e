"""summary.json: what a hospital sends in place of its rows."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from ood_icu.analysis.cells import FIELDS, SCORES
from ood_icu.analysis.site_summary import SiteSummary
from ood_icu.errors import UserError, listing
from ood_icu.results import files
from ood_icu.stats.bands import Alerts, Bin
from ood_icu.stats.evidence import Evidence

NAME = "summary.json"
KIND, FORMAT_VERSION = "ood_icu summary", 1
MOST_BYTES = 50_000_000
ABOUT = (
    "Figures of one model on groups of patients. There is no id, date or row of any patient, and "
    "no group of fewer than settings.min_stays patients. The page 'Summaries' of ood_icu's manual "
    "explains every entry."
)
_DIGITS = 10
_CURE = "Ask the hospital to run summarise again, and to send the file as it is."
_OWN_FIGURES = (
    "auroc",
    "auroc_low",
    "auroc_high",
    "auprc",
    "brier",
    "oe_ratio",
    "oe_low",
    "oe_high",
)


class Received(NamedTuple):
    sites: list[SiteSummary]
    #: What the summaries were made with, which is the same in every file.
    settings: dict[str, Any]
    paths: list[Path]


def write_summary(folder: Path, sites: Sequence[SiteSummary], settings: Mapping[str, Any]) -> None:
    header = {"kind": KIND, "format_version": FORMAT_VERSION, "about": ABOUT, "settings": settings}
    files.write_json(folder / NAME, header | {"sites": [_plain(asdict(site)) for site in sites]})


def read_summaries(folder: Path) -> Received:
    """Every summary under `folder`, whatever its file is called."""
    paths = [folder] if folder.is_file() else sorted(folder.rglob("*.[jJ][sS][oO][nN]"))
    # A Mac leaves such a twin beside each file that it copies.
    contents = {path: _content(path) for path in paths if not path.name.startswith("._")}
    found = {path: content for path, content in contents.items() if content}
    if not found:
        raise UserError(f"There is no summary under {folder}. Put each hospital's {NAME} there.")
    first, sites = next(iter(found)), []
    origins: dict[str, Path] = {}
    for path, content in found.items():
        with files.reading(path, _CURE):
            _check_settings(path, content["settings"], first, found[first]["settings"])
            sites += (own := [_summary(site) for site in content["sites"]])
        for site in own:
            if (key := site.name.strip().casefold()) in origins:
                raise UserError(
                    f"{origins[key]} and {path} both summarise {site.name}. Remove one. If they "
                    "are two hospitals, each must give its own name in its file's site column."
                )
            origins[key] = path
    return Received(
        sorted(sites, key=lambda site: site.name), found[first]["settings"], list(found)
    )


def _content(path: Path) -> dict[str, Any] | None:
    """None for JSON of another kind, such as the run.json beside a summary."""
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is over {MOST_BYTES // 10**6} MB, which no summary is. Remove it.")
    with files.reading(path, _CURE):
        content = json.loads(path.read_bytes())
        if not (isinstance(content, dict) and content.get("kind") == KIND):
            return None
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise UserError(f"{path} has format version {version}. Upgrade ood_icu to read it.")
        return content


def _check_settings(path: Path, own: dict, first: Path, wanted: dict) -> None:
    for key in {**wanted, **own}:
        if own.get(key) != wanted.get(key):
            raise UserError(
                f"{path} was made with {key}={own.get(key)}, and {first} with {wanted.get(key)}. "
                "Every hospital must run summarise with the same keys."
            )


def _plain(value: Any) -> Any:
    """For a reader: with counts as whole numbers, and without what is undefined or empty."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        entries = {key: _plain(each) for key, each in value.items() if key != "withheld"}
        return {key: each for key, each in entries.items() if each not in (None, [], {})}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, str):
        return value
    if not math.isfinite(value):
        return None
    return int(value) if value == int(value) else float(f"{float(value):.{_DIGITS}g}")


def _summary(site: dict[str, Any]) -> SiteSummary:
    name = site["name"]
    if not (isinstance(name, str) and name.strip()):
        raise ValueError("a site has no name")
    if "evidence" not in site:
        return SiteSummary(name)
    evidence = Evidence.from_rows([site["evidence"]]).row(0)
    if not (0 <= evidence["events"] <= evidence["stays"] and 0 < evidence["patients"] < 1e12):
        raise ValueError(f"the counts of {name} are impossible")

    def cells(key: str, texts: Sequence[str], numbers: Sequence[str]) -> list[dict[str, Any]]:
        return [
            {text: str(cell[text]) for text in texts}
            | {number: float(cell.get(number, math.nan)) for number in ("place", *numbers)}
            | {"withheld": False}
            for cell in site.get(key, [])
        ]

    figures = dict.fromkeys((*_OWN_FIGURES, "outcome_effect"), math.nan)
    if "alert_rate" in site["figures"]:
        figures["sensitivity"] = math.nan
    return SiteSummary(
        name,
        evidence,
        figures | _numbers(site["figures"]),
        [Bin(**_numbers(point)) for point in site.get("bins", [])],
        [Alerts(**_numbers(point)) for point in site.get("alerts", [])],
        {str(rival): _numbers(found) for rival, found in site.get("rivals", {}).items()},
        cells("groups", ("by", "name"), (*FIELDS, *SCORES)),
        cells("periods", ("name",), FIELDS),
        {key: float(site["trend"][key]) for key in (*SCORES, "years") if "trend" in site},
    )


def _numbers(entries: Mapping[str, Any]) -> dict[str, Any]:
    if odd := [key for key, value in entries.items() if not isinstance(value, int | float)]:
        raise ValueError(f"{listing(odd)} should be a number")
    return dict(entries)
