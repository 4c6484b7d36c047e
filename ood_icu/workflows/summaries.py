"""An audit whose rows stay at home: each hospital sends a summary, and one place judges them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ood_icu.analysis.audit import rank_summaries, scored_stays
from ood_icu.analysis.extras import Extras
from ood_icu.analysis.scored_stays import check_scores
from ood_icu.analysis.sending import summaries_to_send
from ood_icu.analysis.settings import Intervals, Period, Privacy, Tolerance
from ood_icu.data.parsing.reading import Scale
from ood_icu.data.predictions import Columns
from ood_icu.errors import UserError
from ood_icu.results import files
from ood_icu.results.result import Result
from ood_icu.results.summary_files import read_summaries, write_summary
from ood_icu.workflows.audit import read_predictions, sha256
from ood_icu.workflows.keywords import Keys, names_of, rules_of
from ood_icu.workflows.sharing import for_sharing


def summarise(
    predictions: Path | str | pd.DataFrame,
    out: Path | str,
    *,
    columns: Columns | Keys = None,
    threshold: float | None = None,
    by: Sequence[str] = (),
    bands: Mapping[str, Sequence[float]] | None = None,
    period: str | None = None,
    outcome: str | None = None,
    intervals: Intervals | Keys = None,
    privacy: Privacy | Keys = None,
    **keys: Any,
) -> Result:
    """Write `summary.json`, of each site in a file or a DataFrame, into the folder `out`.

    The keywords are those of `validate`. Every hospital must use the same, its columns aside.
    """
    rules = rules_of(None, intervals, None, privacy, threshold, bands, period)
    source = predictions if isinstance(predictions, pd.DataFrame) else Path(predictions)
    read, inputs, config = read_predictions(source, columns, by, keys)
    if "fold" in read.stays:
        raise UserError("These are the folds of loho, which hold every site. Give them to audit.")
    stays = replace(scored_stays(read, config["reading"]["scale"] == Scale.points), by_rank=False)
    check_scores(stays, rules)
    extras = Extras.of(rules, read.rivals, read.groups, read.stays.get("time"), fixed_cuts=True)
    sites = summaries_to_send(stays, rules, extras)
    settings = {
        "outcome": outcome,
        "probabilities": stays.probabilities,
        "min_stays": rules.privacy.min_stays,
        "threshold": threshold,
        "intervals": asdict(rules.intervals),
        "rivals": list(read.rivals),
        "by": config["by"],
        "bands": rules.bands,
        "period": (period or Period.quarter) if "time" in read.stays else None,
    }
    result = Result.of("summarise", config | settings, inputs).add(
        summarised=[site.name for site in sites if not site.withheld],
        withheld=[site.name for site in sites if site.withheld],
        left_out=int(read.dropped.drop(columns="rows").sum(axis=None)),
    )
    return result.with_attachment(partial(write_summary, sites=sites, settings=settings)).save(out)


def audit_summaries(
    summaries: Path | str,
    *,
    reference: Sequence[str] = (),
    outcome: str | None = None,
    tolerance: Tolerance | Keys = None,
) -> Result:
    """Judge the sites of every summary under the folder `summaries`. It writes nothing."""
    folder, reference = Path(summaries).expanduser(), names_of(reference)
    sites, settings, paths = read_summaries(folder)
    with files.reading(paths[0], "Ask the hospital to run summarise again."):
        privacy = Privacy(settings["min_stays"])
        rules = rules_of(None, settings["intervals"], tolerance, privacy, settings["threshold"])
        probabilities, outcome = bool(settings["probabilities"]), outcome or settings["outcome"]
    ranking = rank_summaries(sites, reference, rules, probabilities, {}, None)
    config = settings | {"reference": reference, "outcome": outcome, "tolerance": rules.tolerance}
    inputs = {path.relative_to(folder.parent).as_posix(): sha256(path) for path in paths}
    result = Result.of("audit", config, inputs).add(ranking, outcome=outcome, from_summaries=True)
    return for_sharing(result)
