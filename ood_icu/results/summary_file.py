"""summary.json: what a hospital sends in place of its rows, and the checks on one that arrives."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError, create_model

from ood_icu.audit.analysis import Amount, Share, Stored
from ood_icu.audit.sites import SiteSummaries, SiteSummary
from ood_icu.data.reading.names import fold_spellings, level_key
from ood_icu.errors import UserError, listing
from ood_icu.questions.question import ask
from ood_icu.stats.stays import FEWEST_EVENTS
from ood_icu.store import files

NAME = "summary.json"
KIND, FORMAT_VERSION = "ood_icu summary", 3
MOST_BYTES = 50_000_000
ABOUT = (
    "Figures of one model on groups of patients. There is no id, date or row of any patient, and "
    "no group of fewer than settings.min_stays patients. The page on privacy in ood_icu's manual "
    "explains every entry."
)
_DIGITS = 10
_CURE = "Ask the hospital to run summarise again, and to send the file as it is."

#: The file's name for each field of `Evidence`, by when a site must have it. The names on the left
#: are the format, so they never change.
_ALWAYS = {name: name for name in ("stays", "patients", "events", "enough", "rank_effect")}
_OF_RISKS = {
    name: name
    for name in (
        "expected_events",
        "events_variance",
        "intercept",
        "intercept_error",
        "intercept_z",
        "intercept_centre",
    )
}
_OF_A_LINE = {
    name: name for name in ("slope", "slope_error", "slope_bias", "line_centre", "line_height")
} | {
    "slope_reach": "profile_ratio",
    "bend_centre": "quadratic_centre",
}
_OF_A_BEND = {"bend": "quadratic", "bend_error": "quadratic_error"}
_OTHERS = {name: name for name in ("auroc", "auroc_variance", "spread", "slope_z")}
STORED_EVIDENCE = _ALWAYS | _OTHERS | _OF_RISKS | _OF_A_LINE | _OF_A_BEND


class _Settings(Stored):
    """What every hospital must agree on. The questions add their own."""

    model_config = {"extra": "allow"}  # noqa: RUF012

    outcome: str | None
    probabilities: bool
    min_stays: Annotated[int, Field(ge=1)]
    intervals: dict[str, Any]


class _Bin(Stored):
    stays: Amount
    events: Amount
    predicted: Share
    observed: Share
    observed_low: Share
    observed_high: Share


class _Site(Stored):
    name: Annotated[str, Field(pattern=r"\S")]
    region: Annotated[str, Field(pattern=r"\S")] | None = None
    evidence: dict[str, float] = Field(default_factory=dict)
    figures: dict[str, float] = Field(default_factory=dict)
    bins: list[_Bin] = Field(default_factory=list)


def write_summary(folder: Path, summaries: SiteSummaries, outcome: str | None) -> None:
    settings = {"outcome": outcome} | summaries.settings
    content = {"kind": KIND, "format_version": FORMAT_VERSION, "about": ABOUT, "settings": settings}
    content["sites"] = [_stored(site) for site in summaries.sites]
    if summaries.together:
        content["small_sites_together"] = _stored(summaries.together[0])
    files.write_json(folder / NAME, content)


def read_summaries(folder: Path) -> tuple[SiteSummaries, list[Path]]:
    """Every summary under `folder`, whatever its file is called, and those files."""
    paths = [folder] if folder.is_file() else sorted(folder.rglob("*.[jJ][sS][oO][nN]"))
    # A Mac leaves such a twin beside each file that it copies.
    contents = {path: _content(path) for path in paths if not path.name.startswith("._")}
    found = {path: content for path, content in contents.items() if content}
    if not found:
        raise UserError(f"There is no summary under {folder}. Put each hospital's {NAME} there.")
    first = next(iter(found))
    sites: list[SiteSummary] = []
    together: list[SiteSummary] = []
    origins: dict[str, Path] = {}
    for path, content in found.items():
        with files.reading(path, _CURE):
            _check_settings(path, content["settings"], first, found[first]["settings"])
            own, pooled = _sites(content)
        sites, together = sites + own, together + pooled
        for site in own:
            if (key := level_key(site.name)) in origins:
                raise UserError(
                    f"{origins[key]} and {path} both summarise {site.name}. Remove one. If they "
                    "are two hospitals, each must give its own name in its file's site column."
                )
            origins[key] = path
    settings, sites = found[first]["settings"], sorted(sites, key=lambda site: site.name)
    regions = fold_spellings(pd.Series([site.region for site in sites], dtype="str"))
    sites = [replace(s, region=s.region and name) for s, name in zip(sites, regions, strict=True)]
    return SiteSummaries(sites, together, settings), list(found)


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


def _stored(site: SiteSummary) -> dict[str, Any]:
    evidence = {name: site.evidence.get(own, math.nan) for name, own in STORED_EVIDENCE.items()}
    parts = {"evidence": evidence, "figures": site.figures, "bins": site.bins}
    return _plain({"name": site.name, "region": site.region} | parts | site.entries)


def _plain(value: Any) -> Any:
    """For a reader: with counts as whole numbers, and without what is undefined or empty."""
    if isinstance(value, dict):
        entries = {key: _plain(each) for key, each in value.items()}
        return {key: each for key, each in entries.items() if each not in (None, [], {})}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if value is None or isinstance(value, str):
        return value
    if not math.isfinite(value):
        return None
    return int(value) if value == int(value) else float(f"{float(value):.{_DIGITS}g}")


def _sites(content: Mapping[str, Any]) -> tuple[list[SiteSummary], list[SiteSummary]]:
    """A file's sites, and its small sites together if it has those. Raises ValueError."""
    questions = ask(content["settings"])
    entries: dict[str, Any] = {k: (kind, None) for q in questions for k, kind in q.entries.items()}
    site: Any = create_model("Site", __base__=_Site, **entries)
    kinds: dict[str, Any] = {
        "settings": _Settings,
        "sites": list[site],
        "small_sites_together": (site, None),
    }
    try:
        file: Any = create_model("Summary", **kinds).model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise ValueError(f"{place}: {re.sub('^(Input|Value error,) ', '', fault['msg'])}") from None

    def summary(stored: Any) -> SiteSummary:
        parts = stored.model_dump(exclude_none=True)
        name, region, evidence, figures, bins = (parts.pop(key, None) for key in _Site.model_fields)
        if not (evidence or figures or bins):
            return SiteSummary(name, entries=parts, region=region)
        _check_site(name, evidence, figures, bins, content["settings"])
        row = {own: evidence.get(key, math.nan) for key, own in STORED_EVIDENCE.items()}
        found = SiteSummary(name, row, figures, bins, parts, region)
        for question in questions:
            question.check(found)
        return found

    pooled = [file.small_sites_together] if file.small_sites_together else []
    return [*map(summary, file.sites)], [*map(summary, pooled)]


def _check_site(
    name: str,
    evidence: dict[str, float],
    figures: dict[str, float],
    bins: list[dict],
    settings: dict,
) -> None:
    """Refuse a site that lacks a number that it should have, or whose numbers disagree."""

    def need(numbers: Mapping[str, float], *keys: str) -> None:
        if absent := [key for key in keys if key not in numbers]:
            raise ValueError(f"{name} lacks {listing(absent, 3)}")

    def hold(what: str, *conditions: bool) -> None:
        if not all(conditions):
            raise ValueError(f"{what} of {name} are impossible")

    risks = settings["probabilities"]
    need(evidence, *_ALWAYS, *(_OF_RISKS if risks else ["spread"]))
    stays, patients, events, enough, effect = (evidence[key] for key in _ALWAYS)
    weighted = "rows" in figures  # its stays are then a sum of weights, and its events a count
    rows = figures.get("rows", stays)
    hold("the counts", 0 <= events <= stays < 1e12, 0 < patients <= rows, effect >= 1)
    hold("the counts", enough in (0, min(events, rows - events) >= FEWEST_EVENTS))
    positive = (v for key, v in evidence.items() if key.endswith(("_error", "_variance", "spread")))
    hold("the errors", min(positive, default=0) >= 0)
    if evidence.keys() & {*_OF_A_LINE, *_OF_A_BEND, "slope_z"}:
        need(evidence, *_OF_A_LINE, "spread", *["slope_z"] * risks)
        need(evidence, *(_OF_A_BEND if evidence.keys() & _OF_A_BEND else ()))
    if 0 < events < stays:
        need(evidence, "auroc", *["auroc_variance"] * int(enough))
        need(figures, "auroc", "auroc_low", "auroc_high", "auprc")
        hold("the AUROCs", math.isclose(evidence["auroc"], figures["auroc"], rel_tol=1e-6))
    shares = (v for key, v in figures.items() if key.startswith(("auroc", "auprc", "brier")))
    hold("the figures", all(0 <= share <= 1 for share in shares))
    if risks and (expected := evidence["expected_events"]):
        need(figures, "oe_ratio", "oe_low", "oe_high", "outcome_effect")
        if enough and not settings.get("monitor"):
            need(figures, "brier")
        agree = math.isclose(events / expected, figures["oe_ratio"], rel_tol=1e-6)
        hold("the counts and O/E", agree, 0 < expected <= stays or weighted)
    if bins or (risks and enough):
        sums = [sum(point[key] for point in bins) for key in ("stays", "events")]
        predicted = sum(point["stays"] * point["predicted"] for point in bins)
        agree = weighted or math.isclose(predicted, evidence["expected_events"], rel_tol=1e-6)
        hold("the counts and bins", np.allclose(sums, [stays, events], 1e-8, 0), agree)
