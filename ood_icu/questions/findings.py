"""All that a report may draw on: a result's facts and aggregate tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.decision import Decisions
from ood_icu.audit.sites import NO_OUTCOMES, NOT_FOLLOWED
from ood_icu.data.reading.ledger import InputRecord
from ood_icu.drawing import names, words
from ood_icu.privacy.policy import suppress_sites
from ood_icu.store import files
from ood_icu.store.facts import Design, Facts, RankingFacts
from ood_icu.store.folder import RESTORE
from ood_icu.store.identity import digest

#: A row of a table, and a row of `Findings.sites`.
Row = Mapping[Any, Any]
Site = Row


@dataclass(frozen=True)
class Findings:
    facts: Facts
    tables: Mapping[str, pd.DataFrame]

    def table(self, name: str) -> pd.DataFrame | None:
        """The table with withheld sites suppressed, or None if it has no row."""
        table = self.tables.get(name)
        if table is None or table.empty:
            return None
        table = suppress_sites(table, self.withheld)
        return table.astype(dict.fromkeys(table.select_dtypes("Int64"), float))  # NA to NaN

    @cached_property
    def decisions(self) -> Decisions | None:
        """What each site should do, or None if the run judged no site."""
        if "decisions" not in self.facts:
            return None
        with files.reading(Path("run.json"), RESTORE):
            return Decisions.from_json(self.facts["decisions"])

    @cached_property
    def withheld(self) -> set[str]:
        """The sites that are too small to show."""
        ranking = self.tables.get("ranking", pd.DataFrame(columns=["environment", "withheld"]))
        return set(ranking["environment"][ranking["withheld"].eq(True)])

    def site_rows(self, name: str, known: str) -> list[dict[Any, Any]]:
        """A table's rows that are not `overall`, and that have a value in the column `known`."""
        table = self.table(name)
        if table is None:
            return []
        return table[~table["overall"]].dropna(subset=known).to_dict("records")

    def table_by_site(self, name: str) -> pd.DataFrame | None:
        """A table of `overall` rows and sites' rows, labelled in `where`. A lone site's are cut."""
        table = self.table(name)
        if table is None:
            return None
        table = table[table["overall"] | (len(self.sites) > 1)]
        return table.assign(where=table["environment"].mask(table["overall"], "All sites"))

    @cached_property
    def sites(self) -> pd.DataFrame:
        """The ranking, worst first, with these columns too:

        name        fit to print
        anchor      of the site's card
        flagged     whether its `verdict` or its `calibration` is a flag
        unlabelled  whether it has scores and no outcomes
        flag_q      the q-value of its surest flag, or with no flag the lesser of its two
        group       its use, or why it has none: a key of `words.GROUPS`
        """
        sites = self.table("ranking")
        if sites is None:
            raise ValueError("the result has no ranking")
        # A withheld site's place in the order would be a figure too.
        last = sites["environment"].where(sites["withheld"].eq(True), "")
        sites = sites.loc[last.sort_values(kind="stable").index].reset_index(drop=True)
        is_miscalibrated = sites["calibration"].isin(words.MISCALIBRATIONS)
        flagged = sites["verdict"].isin(words.FLAGS) | is_miscalibrated
        # The verdicts of `UNFIT` rest on a posterior probability, and have no q-value.
        verdict_q = sites["q_value"].where(sites["verdict"].isin(words.DROPS) | ~flagged)
        calibration_q = sites["calibration_q"].where(is_miscalibrated | ~flagged)
        withheld = sites["withheld"].eq(True)  # null where a fold failed
        group = sites.get("group", sites["use"]).fillna("failed")
        return sites.assign(
            **{count: sites.get(f"judged_{count}", sites[count]) for count in ("stays", "events")},
            name=sites["environment"].map(self.site_name),
            anchor=[words.anchor("site", name) for name in sites["environment"]],
            withheld=withheld,
            candidate=sites["candidate"] & ~withheld,
            flagged=flagged,
            unlabelled=sites["reason"].isin([NO_OUTCOMES, NOT_FOLLOWED]),
            flag_q=np.fmin(verdict_q, calibration_q),
            group=group,
        )

    @cached_property
    def by_use(self) -> pd.DataFrame:
        """`sites` in order of use, then of advice, and then by the size of the harm."""
        sites = self.sites
        # The least harm that the interval allows, lest the smallest sites' luck head the list.
        drop = sites["typical_auroc"] - sites["auroc_high"]
        harm = np.maximum(sites["intercept_low"], -sites["intercept_high"])
        low, high = (sites[f"calibration_slope_{end}"].clip(0.01) for end in ("low", "high"))
        harm = harm.mask(sites["calibration"] == "wrong_slope", np.log(np.maximum(low, 1 / high)))
        harm = harm.mask(sites["verdict"].isin(words.DROPS), drop)
        harm = harm.mask(sites["verdict"].isin(words.UNFIT), 1 - sites["auroc_high"])
        # With no flag an estimate may be all chance, so the strength of the evidence orders those.
        evidence = -sites[["p_value", "calibration_p"]].min(axis=1)
        order = pd.DataFrame(
            {
                "group": sites["group"].map(list(words.GROUPS).index),
                "advice": pd.Index(list(words.ADVICE)).get_indexer(sites["advice"]),
                "withheld": sites["withheld"],
                "harm": -harm.where(sites["flagged"], evidence),
            }
        )
        return sites.loc[order.sort_values(list(order), kind="stable").index]

    @cached_property
    def traits(self) -> pd.DataFrame | None:
        """What each environment is like, by its name. An audit does not know."""
        table = self.table("environments")
        return None if table is None else table.set_index("environment")

    @cached_property
    def pooled(self) -> dict[str, dict[Any, Any]]:
        """The rows of pooled.csv, by measure."""
        table = self.table("pooled")
        return {} if table is None else {row["measure"]: row for row in table.to_dict("records")}

    @cached_property
    def regions(self) -> dict[str, dict[Any, Any]]:
        """The rows of regions.csv, by region."""
        table = self.table("regions")
        return {} if table is None else {row["region"]: row for row in table.to_dict("records")}

    def region_of(self, site: Site) -> str | None:
        """The site's region, if that has figures."""
        return site["region"] if site["region"] in self.regions else None

    def region_name(self, region: str) -> str:
        codes = names.REGIONS.get(self.facts.get("source", ""), {})
        return words.printable(codes.get(region, region))

    def site_name(self, site: str) -> str:
        """The site's name, fit to print. Where stays are grouped by country, a site is one."""
        return words.printable(site) if self.environment == "site" else self.region_name(site)

    @cached_property
    def record(self) -> InputRecord:
        return InputRecord.from_json(self.facts.get("read") or {})

    @property
    def shared_flags(self) -> list[str]:
        """The questions that raised a flag over all sites."""
        return self.summary.get("shared_flags", [])

    @property
    def horizon(self) -> str:
        """The horizon in words, as in "day 28". It is empty if there is none."""
        horizon = self.summary.get("horizon")
        if not horizon:
            return ""
        unit = self.record.time_unit
        return f"{unit.removesuffix('s')} {horizon:g}" if unit else f"time {horizon:g} of follow-up"

    @property
    def target(self) -> str:
        """What is predicted, as in "death by day 28". It is empty if nothing is known of that."""
        if self.horizon:
            return f"{self.outcome.name or 'the outcome'} by {self.horizon}"
        if self.is_repeated:
            window = self.summary["alarms"]["window"]
            return f"{self.outcome.name or 'the event'} within {window:g} hours"
        return self.outcome.name or ""

    @property
    def is_repeated(self) -> bool:
        """Whether each stay was scored many times, as every hour."""
        return self.summary["design"] == Design.hourly

    @property
    def is_weighted(self) -> bool:
        """Whether stays were weighted, for their sampling or for loss to follow-up."""
        return self.summary["design"] == Design.weighted

    @property
    def count_noun(self) -> str:
        """The noun for what a group's, a period's or a curve's counts are of."""
        if self.is_weighted:
            return "weighted stay"
        return "row" if self.is_repeated else "stay"

    @property
    def is_one_site(self) -> bool:
        """Whether there is no other site to compare with."""
        return len(self.sites) == 1 and not self.summary.get("reference")

    @property
    def region_noun(self) -> str:
        """What a region is called, such as "country"."""
        name = self.facts["config"].get("within") or "region"
        return words.printable(name).replace("_", " ").lower()

    @property
    def summary(self) -> RankingFacts:
        return self.facts["ranking"]

    @property
    def identity(self) -> str:
        """A digest of the run's command, config and inputs."""
        return digest([self.facts[key] for key in ("command", "config", "inputs")])

    @property
    def simulated(self) -> bool:
        return bool(self.facts.get("simulated"))

    @property
    def is_audit(self) -> bool:
        return self.facts["command"] == "audit"

    @property
    def is_leave_one_out(self) -> bool:
        """Whether each site was scored by a model of its own, trained on the others."""
        return "selection" in self.summary

    @property
    def measure(self) -> str:
        return words.MEASURES[self.summary["measure"]]

    @property
    def model(self) -> str:
        """What the judged model is called, beside its rivals."""
        return words.printable(self.facts.get("model") or "the model")

    @property
    def outcome(self) -> words.Outcome:
        return words.Outcome.of(self.facts.get("outcome") or self.facts.get("task"))

    @property
    def environment(self) -> str:
        """What stands in for a site, such as "age band"."""
        by = self.facts["config"].get("environment", {}).get("by", "site")
        return words.ENVIRONMENTS.get(by, f"{words.printable(by).replace('_', ' ')} group")

    @property
    def matches_paper(self) -> bool:
        """Whether this run asks the paper's question of data in eICU's layout."""
        asked = self.facts.get("source"), self.facts.get("task"), self.environment
        return asked == ("eicu", "mortality", "site")

    @property
    def site_splits(self) -> list[str]:
        """The splits of sites, the headline one first. Appendix D.3's are splits of patients."""
        splits = self.facts.get("splits", {})
        wanted = self.facts.get("main_split", "loho"), "appendix_a1"
        return [name for name in wanted if name in splits]

    def roles(self, split: str) -> dict[str, str]:
        """Whether each environment of a split is for training, validation or the test."""
        listed = self.facts["splits"][split]
        return {name: label for role, label in words.ROLES.items() for name in listed.get(role, ())}

    def scenarios(self, splits: list[str], table: str = "comparisons") -> pd.DataFrame | None:
        """The rows of these splits in the paper's order, with a name for each `method`."""
        rows = self.table(table)
        if rows is None or not rows["split"].isin(splits).any():
            return None
        rows = rows[rows["split"].isin(splits)]
        algorithm = rows["algorithm"].replace(words.ALGORITHMS)
        is_erm = rows["algorithm"] == "erm"
        rows["method"] = rows["scenario"].replace(words.SCENARIO_NAMES).where(is_erm, algorithm)
        orders = {key: list(rows[key].unique()) for key in ("model", "sampling", "algorithm")}
        orders = {"split": splits} | orders | {"scenario": list(words.SCENARIOS)}
        return rows.sort_values(
            list(orders),
            key=lambda column: column.map(orders[column.name].index),
            ignore_index=True,
        )
