"""An audit whose rows stay at home: each hospital sends a summary, and one place judges them."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ood_icu.audit.pipeline import rank_summaries
from ood_icu.audit.site_statistics import summarise_sites
from ood_icu.audit.sites import Sites
from ood_icu.commands import check_keys
from ood_icu.config import AuditOptions, ReferenceOptions, SummaryOptions
from ood_icu.data.reading.ledger import InputRecord
from ood_icu.errors import UserError
from ood_icu.questions.question import ask
from ood_icu.results.result import Result
from ood_icu.results.summary_file import read_summaries, write_summary
from ood_icu.store import files
from ood_icu.workflows.audit import checked_keys, read_request


def summarise(predictions: Path | str | pd.DataFrame, out: Path | str, **keys: Any) -> Result:
    """Write `summary.json`, which a hospital sends in place of its rows.

    Args:
        predictions: A file or a DataFrame, of one site or several.
        out: The folder to write.
        **keys: Those of `ood-icu summarise`, given as for `validate`. Every hospital must use the
            same, its columns aside.

    Example:
        >>> from ood_icu.data.sample import sample_tables
        >>> result = summarise(sample_tables()["scores"], "to_send", threshold=0.2)
    """
    keys = checked_keys("summarise", keys)
    options = SummaryOptions.among(keys)
    read, questions, points, inputs, config = read_request(predictions, keys)
    if "fold" in read.stays:
        raise UserError("These are the folds of loho, which hold every site. Give them to audit.")
    sites = Sites.of(read, points, options.privacy.policy, is_federated=True)
    summaries = summarise_sites(sites, options, questions)
    config |= {"outcome": options.outcome, "within": options.within} | summaries.settings
    result = Result.of("summarise", config, inputs).add(
        summarised=[site.name for site in summaries.shown],
        withheld=sites.withheld,
        simulated=read.simulated,
        read=read.record,
        left_out=int(read.ledger.rows.drop(columns="rows").sum(axis=None)),
    )
    write = partial(
        write_summary, summaries=summaries, outcome=options.outcome, time_unit=read.record.time_unit
    )
    return result.with_attachment(write).save(out)


def audit_summaries(summaries: Path | str, **keys: Any) -> Result:
    """Judge the sites from their summaries. It writes nothing.

    Args:
        summaries: The folder that holds them, under any names.
        **keys: `reference`, `tolerance` and `outcome`.

    Example:
        >>> from ood_icu.data.sample import sample_tables
        >>> from ood_icu.workflows.summaries import summarise
        >>> received = summarise(sample_tables()["scores"], "received").path
        >>> len(audit_summaries(received).sites)
        8
    """
    check_keys("audit summaries=DIR", keys.items())
    chosen = AuditOptions.among(keys)
    reference = sorted(set(ReferenceOptions.among(keys).reference))
    folder = Path(summaries).expanduser()
    received, paths, horizon_unit = read_summaries(folder)
    settings = received.settings | ({"outcome": chosen.outcome} if chosen.outcome else {})
    fixed = {"privacy": {"min_stays": settings["min_stays"]}, "tolerance": chosen.tolerance}
    options = AuditOptions.among(settings | fixed)
    ranking = rank_summaries(received, reference, options, ask(settings))
    config = settings | {"reference": reference, "tolerance": options.tolerance}
    inputs = {path.relative_to(folder.parent).as_posix(): files.sha256(path) for path in paths}
    result = Result.of("audit", config, inputs).add(simulated=bool(settings.get("simulated")))
    totals = ranking.summary["totals"]
    read = InputRecord(
        time_unit=horizon_unit, lost=totals.get("lost"), competing=totals.get("competing")
    )
    return result.add(ranking, read=read, outcome=options.outcome, from_summaries=True).shareable()
