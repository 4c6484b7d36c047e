"""summary.json: what a hospital sends in place of its rows, and the checks on one that arrives."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError, create_model

from ood_icu.audit.analysis import Amount, Share, Stored
from ood_icu.audit.sites import SiteSummaries, SiteSummary
from ood_icu.config import TimeUnit
from ood_icu.data.reading.names import fold_spellings, level_key
from ood_icu.errors import UserError, listing
from ood_icu.questions.question import ask
from ood_icu.stats.stays import FEWEST_EVENTS
from ood_icu.store import files

Numbers = Mapping[str, float]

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

#: The names in a site's `evidence`, by when it must have them. They are the format: never rename.
_ALWAYS = "stays", "patients", "events", "enough", "rank_effect"
_OTHERS = "auroc", "auroc_variance", "spread", "slope_z"
_OF_RISKS = (
    *("expected_events", "events_variance"),
    *("intercept", "intercept_error", "intercept_z", "intercept_centre"),
)
_OF_A_LINE = (
    *("slope", "slope_error", "slope_bias", "line_centre", "line_height"),
    *("slope_reach", "bend_centre"),
)
_OF_A_BEND = "bend", "bend_error"
#: The field of `Evidence` that each name in the file holds. Most have the same name.
STORED_EVIDENCE = {name: name for name in _ALWAYS + _OTHERS + _OF_RISKS + _OF_A_LINE} | {
    "slope_reach": "profile_ratio",
    "bend_centre": "quadratic_centre",
    "bend": "quadratic",
    "bend_error": "quadratic_error",
}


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


class Received(NamedTuple):
    """The summaries under a folder."""

    summaries: SiteSummaries
    paths: list[Path]
    #: The unit of the horizon, if any file names it.
    horizon_unit: TimeUnit | None


def write_summary(
    folder: Path, summaries: SiteSummaries, outcome: str | None, time_unit: str | None
) -> None:
    settings = {"outcome": outcome} | summaries.settings
    content = {"kind": KIND, "format_version": FORMAT_VERSION, "about": ABOUT, "settings": settings}
    if time_unit and "horizon" in settings:  # not among the settings, since a file may lack it
        content["horizon_unit"] = time_unit
    content["sites"] = [_stored(site) for site in summaries.sites]
    if summaries.together:
        content["small_sites_together"] = _stored(summaries.together[0])
    files.write_json(folder / NAME, content)


def read_summaries(folder: Path) -> Received:
    """Every summary under `folder`, whatever its file is called."""
    paths = [folder] if folder.is_file() else sorted(folder.rglob("*.[jJ][sS][oO][nN]"))
    # A Mac leaves such a twin beside each file that it copies.
    parsed = {path: _parse(path) for path in paths if not path.name.startswith("._")}
    contents = {path: content for path, content in parsed.items() if content}
    if not contents:
        raise UserError(f"There is no summary under {folder}. Put each hospital's {NAME} there.")
    first_path = next(iter(contents))
    sites: list[SiteSummary] = []
    together: list[SiteSummary] = []
    origins: dict[str, Path] = {}
    for path, content in contents.items():
        with files.reading(path, _CURE):
            _check_settings(path, content["settings"], first_path, contents[first_path]["settings"])
            file_sites, small_sites_together = _read_sites(content)
        sites += file_sites
        together += small_sites_together
        for site in file_sites:
            key = level_key(site.name)
            if key in origins:
                raise UserError(
                    f"{origins[key]} and {path} both summarise {site.name}. Remove one. If they "
                    "are two hospitals, each must give its own name in its file's site column."
                )
            origins[key] = path
    sites.sort(key=lambda site: site.name)
    regions = fold_spellings(pd.Series([site.region for site in sites], dtype="str"))
    sites = [
        replace(site, region=region) if site.region else site
        for site, region in zip(sites, regions, strict=True)
    ]
    summaries = SiteSummaries(sites, together, contents[first_path]["settings"])
    return Received(summaries, list(contents), _horizon_unit(contents))


def _horizon_unit(contents: Mapping[Path, dict[str, Any]]) -> TimeUnit | None:
    """The one unit that the files give their horizon in. Day 28 and hour 28 cannot be combined."""
    paths = {
        each["horizon_unit"]: path for path, each in contents.items() if "horizon_unit" in each
    }
    if len(paths) > 1:
        units = " and ".join(f"in {unit} in {path}" for unit, path in paths.items())
        raise UserError(f"The horizon is {units}. Every hospital must give its times in one unit.")
    return next(map(TimeUnit, paths), None)


def _parse(path: Path) -> dict[str, Any] | None:
    """A summary's JSON, or None for JSON of another kind, such as the run.json beside it."""
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is over {MOST_BYTES // 10**6} MB, which no summary is. Remove it.")
    with files.reading(path, _CURE):
        content = json.loads(path.read_bytes())
        if not (isinstance(content, dict) and content.get("kind") == KIND):
            return None
        version = content["format_version"]
        if version > FORMAT_VERSION:
            raise UserError(f"{path} has format version {version}. Upgrade ood_icu to read it.")
        return content


def _check_settings(path: Path, settings: dict, first_path: Path, first_settings: dict) -> None:
    for key in {**first_settings, **settings}:
        if settings.get(key) != first_settings.get(key):
            raise UserError(
                f"{path} was made with {key}={settings.get(key)}, and {first_path} with "
                f"{first_settings.get(key)}. Every hospital must run summarise with the same keys."
            )


def _stored(site: SiteSummary) -> dict[str, Any]:
    """A site's entry in the file."""
    evidence = {name: site.evidence.get(field, math.nan) for name, field in STORED_EVIDENCE.items()}
    parts = {"evidence": evidence, "figures": site.figures, "bins": site.bins}
    return _readable({"name": site.name, "region": site.region} | parts | site.entries)


def _readable(value: Any) -> Any:
    """`value` with counts as whole numbers, and without what is undefined or empty."""
    if isinstance(value, dict):
        entries = {key: _readable(each) for key, each in value.items()}
        return {key: each for key, each in entries.items() if each not in (None, [], {})}
    if isinstance(value, list):
        return [_readable(each) for each in value]
    if value is None or isinstance(value, str):
        return value
    if not math.isfinite(value):
        return None
    return int(value) if value == int(value) else float(f"{float(value):.{_DIGITS}g}")


def _read_sites(content: Mapping[str, Any]) -> tuple[list[SiteSummary], list[SiteSummary]]:
    """A file's sites, and its small sites together if it has those. Raises ValueError."""
    questions = ask(content["settings"])
    entries: dict[str, Any] = {
        name: (kind, None) for question in questions for name, kind in question.entries.items()
    }
    site: Any = create_model("Site", __base__=_Site, **entries)
    kinds: dict[str, Any] = {
        "settings": _Settings,
        "horizon_unit": (Literal[tuple(TimeUnit.__members__)], None),
        "sites": list[site],
        "small_sites_together": (site, None),
    }
    try:
        file: Any = create_model("Summary", **kinds).model_validate(content)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise ValueError(f"{place}: {re.sub('^(Input|Value error,) ', '', fault['msg'])}") from None

    def checked(stored: Any) -> SiteSummary:
        entries = stored.model_dump(exclude_none=True)
        name, region, evidence, figures, bins = (entries.pop(k, None) for k in _Site.model_fields)
        if not (evidence or figures or bins):  # a withheld site
            return SiteSummary(name, entries=entries, region=region)
        _check_evidence(name, evidence, figures, content["settings"]["probabilities"])
        _check_figures(name, evidence, figures, content["settings"])
        _check_bins(name, evidence, figures, bins, content["settings"]["probabilities"])
        fields = {field: evidence.get(key, math.nan) for key, field in STORED_EVIDENCE.items()}
        summary = SiteSummary(name, fields, figures, bins, entries, region)
        for question in questions:
            question.check(summary)
        return summary

    sites = [checked(stored) for stored in file.sites]
    return sites, [checked(file.small_sites_together)] if file.small_sites_together else []


def _require(site: str, numbers: Numbers, *keys: str) -> None:
    absent = [key for key in keys if key not in numbers]
    if absent:
        raise ValueError(f"{site} lacks {listing(absent, 3)}")


def _check(site: str, what: str, *conditions: bool) -> None:
    if not all(conditions):
        raise ValueError(f"{what} of {site} are impossible")


def _check_evidence(site: str, evidence: Numbers, figures: Numbers, has_risks: bool) -> None:
    """Refuse evidence that lacks a number, or whose counts or errors cannot be."""
    _require(site, evidence, *_ALWAYS, *(_OF_RISKS if has_risks else ["spread"]))
    stays, patients, events, enough, rank_effect = (evidence[key] for key in _ALWAYS)
    # A weighted site has `rows`. Its stays are then a sum of weights, and its events a count.
    rows = figures.get("rows", stays)
    _check(site, "the counts", 0 <= events <= stays < 1e12, 0 < patients <= rows, rank_effect >= 1)
    _check(site, "the counts", enough in (0, min(events, rows - events) >= FEWEST_EVENTS))
    errors = [key for key in evidence if key.endswith(("_error", "_variance", "spread"))]
    _check(site, "the errors", all(evidence[key] >= 0 for key in errors))
    if evidence.keys() & {*_OF_A_LINE, *_OF_A_BEND, "slope_z"}:
        _require(site, evidence, *_OF_A_LINE, "spread", *(["slope_z"] if has_risks else []))
    if evidence.keys() & _OF_A_BEND:
        _require(site, evidence, *_OF_A_BEND)


def _check_figures(site: str, evidence: Numbers, figures: Numbers, settings: dict) -> None:
    """Refuse figures that are missing, or that disagree with the evidence."""
    stays, events, enough = evidence["stays"], evidence["events"], evidence["enough"]
    if 0 < events < stays:
        _require(site, evidence, "auroc", *(["auroc_variance"] if enough else []))
        _require(site, figures, "auroc", "auroc_low", "auroc_high", "auprc")
        _check(site, "the AUROCs", math.isclose(evidence["auroc"], figures["auroc"], rel_tol=1e-6))
    shares = [key for key in figures if key.startswith(("auroc", "auprc", "brier"))]
    _check(site, "the figures", all(0 <= figures[key] <= 1 for key in shares))
    if settings["probabilities"] and evidence["expected_events"]:
        _require(site, figures, "oe_ratio", "oe_low", "oe_high", "outcome_effect")
        if enough and not settings.get("monitor"):
            _require(site, figures, "brier")
        expected, is_weighted = evidence["expected_events"], "rows" in figures
        agree = math.isclose(events / expected, figures["oe_ratio"], rel_tol=1e-6)
        _check(site, "the counts and O/E", agree, 0 < expected <= stays or is_weighted)


def _check_bins(
    site: str, evidence: Numbers, figures: Numbers, bins: list[dict], has_risks: bool
) -> None:
    """Refuse calibration bins that do not add up to the site's counts."""
    if not (bins or (has_risks and evidence["enough"])):
        return
    sums = [sum(point[key] for point in bins) for key in ("stays", "events")]
    counts_agree = np.allclose(sums, [evidence["stays"], evidence["events"]], rtol=1e-8, atol=0)
    predicted = sum(point["stays"] * point["predicted"] for point in bins)
    is_weighted = "rows" in figures
    risks_agree = is_weighted or math.isclose(predicted, evidence["expected_events"], rel_tol=1e-6)
    _check(site, "the counts and bins", counts_agree, risks_agree)
