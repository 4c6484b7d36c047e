"""The last step of every workflow: its result is made fit to be saved, drawn or logged."""

from collections.abc import Collection
from dataclasses import replace

from ood_icu.analysis.privacy import withhold
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.sentences import as_facts
from ood_icu.results.result import Result


def for_sharing(result: Result, small_sites: Collection[str] = ()) -> Result:
    """Add the conclusions in words, and withhold from every table both the `small_sites` and the
    environments that the ranking withholds."""
    if (ranking := result.table("ranking")) is not None:
        small_sites = {*small_sites, *ranking.loc[ranking["withheld"].eq(True), "environment"]}
    tables = {name: withhold(table, small_sites) for name, table in result.tables.items()}
    result = replace(result, tables=tables)
    return result.add(**as_facts(Findings(result))) if "ranking" in result.facts else result
