"""A reader who knows who is in every cell, and adds and subtracts all that is shown.

It must know every table and every entry of a summary. To add one, say here which stays it counts.
"""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
from scipy.linalg import orth

#: Tables that count no set of stays beyond those of other tables, and what their figures are of.
DERIVED_TABLES = {
    **dict.fromkeys(("pooled", "funnel", "oe_funnel", "recalibration"), "the ranking's rows"),
    **dict.fromkeys(("rivals", "drift", "scores"), "all of a site's stays"),
    "alarm_leads": "the alarms at a threshold of alarms.csv",
    "left_out": "rows that are not judged, and no outcome or score of theirs",
    "periods": "sums of a summary's periods, which `Reader.summary` checks them against",
}
#: A study's further tables. Its own test reads the test sets and the attrition that they count.
STUDY_TABLES = {
    *("attrition", "comparisons", "transfer", "transfer_curve", "coverage", "environments"),
    *("models", "learning_curves", "coefficients", "characteristics", "feature_shift"),
    *("scenarios", "causes", "cause_features", "remedies", "local_curve"),
}
#: The entries of a summary that describe all of a site's stays, or no outcome.
SITE_ENTRIES = {
    *("name", "region", "evidence", "figures", "rivals", "trend", "frozen_since"),
    *("scores", "left_out"),
}


def isolated(cells, patient, most=4):
    """Up to `most` patients whom some sum or difference of the cells sets apart from all others.

    Such a sum is a vector that the hat matrix leaves whole, so its patients' block of that matrix
    has an eigenvalue of 1. A patient raises the largest eigenvalue by no more than that of their
    own block (Weyl's inequality), which prunes an exact search.
    """
    basis = orth(np.array(cells, float).T)
    codes, names = pd.factorize(patient)

    def largest_eigenvalue(chosen):
        return np.linalg.norm(basis[np.isin(codes, chosen)], 2) ** 2 if chosen else 0

    alone = np.array([largest_eigenvalue([code]) for code in range(len(names))])
    order = np.argsort(-alone)

    def search(chosen, start):
        so_far = largest_eigenvalue(chosen)
        if so_far > 1 - 1e-8:
            return list(names[chosen])
        if len(chosen) == most:
            return []
        for i in range(start, len(order)):
            if so_far + alone[order[i : i + most - len(chosen)]].sum() < 1 - 1e-8:
                break
            if found := search([*chosen, order[i]], i + 1):
                return found
        return []

    return search([], 0)


def assert_safe(cells, patient):
    cells = np.unique(np.array([np.zeros(len(patient), bool), *cells], bool), axis=0)
    patient = pd.factorize(np.asarray(patient))[0]
    # A patient's rows that are in the same cells count as one.
    rows = np.unique(np.vstack([patient, cells]), axis=1)
    patient, cells = rows[0], rows[1:].astype(bool)
    for one, other in combinations(cells, 2):
        assert not 0 < np.count_nonzero(np.bincount(patient[one ^ other])) < 10
    assert not isolated(cells, patient)


class Reader:
    """Collects in `cells` every set of `stays` whose outcomes are counted, and checks each count.

    `stays` has a row for each score that can be judged, with `site`, `patient`, `label`, `score`
    and any `weight`, `time`, `part`, region and groups. One reader can take in several reports.
    """

    def __init__(self, stays):
        self.stays, self.cells = stays, []
        self.weight = _scaled_weights(stays)
        #: For each monitored site, the stays of each look in the report that is being read.
        self.looks = {}

    def assert_safe(self):
        assert_safe(self.cells, self.stays["patient"])

    def result(self, result, by_the_test=()):
        """Read every table of a result, but for those that are read `by_the_test`."""
        self.facts, self.shown = result.facts["ranking"], result.sites.dropna(subset="stays")
        monitor = result.tables.get("monitor", pd.DataFrame(columns=["environment", "period"]))
        self.looks = {
            name: self._looks(name, rows["period"]) for name, rows in monitor.groupby("environment")
        }
        readers = {
            "ranking": self._ranking,
            "calibration": self._calibration,
            "subgroups": self._subgroups,
            "regions": self._regions,
            "monitor": self._monitor,
            **dict.fromkeys(("decision_curve", "thresholds", "alarms", "alarm_curve"), self._cuts),
        }
        for name, table in result.tables.items():
            if name not in DERIVED_TABLES and name not in by_the_test:
                assert name in readers, f"The reader does not know the table {name}."
                readers[name](table)

    def summary(self, summary, threshold, periods):
        """Read every entry of a summary. `periods` is the audit's table of the same stays."""
        assert summary.keys() <= {
            *("kind", "format_version", "about", "settings", "sites", "small_sites_together"),
            "horizon_unit",
        }
        sites = [site for site in summary["sites"] if "evidence" in site]
        together = summary.get("small_sites_together") or {}
        for site in sites:
            if "monitor" in site:
                months = [look["period"] for look in site["monitor"]["looks"]]
                self.looks[site["name"]] = self._looks(site["name"], months)
            self._summary_of_site(site, self._site(site["name"]), threshold)
        for kind in "groups", "periods":
            for cell in together.pop(kind, ()):
                self._pooled_cell(cell, kind, sites)
                sites = [*sites, {kind: [cell]}]
        if "evidence" in together:
            small = [site["name"] for site in summary["sites"] if "evidence" not in site]
            self._summary_of_site(together, self.stays["site"].isin(small), threshold)
        if periods is not None:
            cells = pd.DataFrame(cell for site in sites for cell in site.get("periods", ()))
            shown = periods.dropna(subset="stays").set_index("period")["events"]
            assert (shown - cells.groupby("name")["events"].sum()).abs().lt(0.501).all()

    # Sets of stays

    def _site(self, name):
        if name in self.looks:
            return pd.concat(self.looks[name], axis=1).any(axis=1)
        return self.stays["site"] == name

    def _looks(self, name, months):
        month, here = self.stays["time"].dt.strftime("%Y-%m"), self.stays["site"] == name
        return [here & (month > last) & (month <= now) for last, now in pairwise(["", *months])]

    def _members(self, cell):
        """The stays of a subgroup or a period, at any site."""
        if "by" in cell:
            return self.stays[cell["by"]] == cell.get("group", cell.get("name"))
        return self.stays["time"].dt.to_period("Q") == cell["name"]

    def _parts_of(self, name):
        """The stays that a site's group can be counted among: all, or any choice of its looks."""
        looks = self.looks.get(name, [self._site(name)])
        for count in range(len(looks), 0, -1):
            yield from (np.any(chosen, axis=0) for chosen in combinations(looks, count))

    def _counted(self, candidates, row):
        """The first of the `candidates` that has the counts of `row`."""
        label, score = self.stays["label"].to_numpy(), self.stays["score"].to_numpy()
        for stays in candidates:
            weight = self.weight * np.asarray(stays)
            found = weight.sum(), weight @ label, weight @ score
            shown = row["stays"], row["events"], row["expected_events"]
            if np.allclose(found, shown, rtol=0, atol=[0.501, 0.501, 1e-5]):
                return np.asarray(stays)
        raise AssertionError(f"No stays have the counts {row}.")

    def _add(self, stays, site):
        self.cells += [np.asarray(site & stays), np.asarray(site & ~stays)]

    def _add_bins(self, site, points):
        """Each bin ends where its mean score is the one that is shown."""
        left = np.asarray(site)
        for point in points:
            score, weight = self.stays["score"].to_numpy(), self.weight * left
            tops = np.unique(score[left])
            means = [np.average(score, weights=weight * (score <= top)) for top in tops]
            nearest = np.abs(np.subtract(means, point["predicted"])).argmin()
            assert np.isclose(means[nearest], point["predicted"], rtol=1e-8, atol=0)
            self._add(left & (score <= tops[nearest]), np.asarray(site))
            left = left & (score > tops[nearest])

    # Tables

    def _ranking(self, table):
        label, counted = self.stays["label"], []
        for row in self.shown.to_dict("records"):
            counted.append(site := self._site(row["environment"]))
            self.cells.append(site.to_numpy())
            if "rows" not in row and "weight" not in self.stays:
                assert (row["stays"], row["events"]) == (site.sum(), label[site].sum())
            if "part" in self.stays and pd.notna(row["ranked_events"]):
                ranked = site & (self.stays["part"] != "test")
                assert (row["ranked_stays"], row["ranked_events"]) == (
                    ranked.sum(),
                    label[ranked].sum(),
                )
                self._add(ranked, site)
            if pd.notna(row.get("alert_rate")):
                self._add(self.stays["score"] >= self.facts["alert_threshold"], site)
        if self.facts["totals"]["includes_withheld"]:
            counted.append(self.stays["site"].isin(table["environment"][table["withheld"]]))
        self.total = np.any([np.zeros(len(label), bool), *counted], axis=0)
        self.cells.append(self.total)
        if "rows" not in table:
            assert self.facts["totals"]["events"] == label[self.total].sum()

    def _calibration(self, table):
        for name, points in table.groupby("environment"):
            self._add_bins(self._site(name), points.to_dict("records"))

    def _cuts(self, table):
        """A row over all sites adds up the cuts of the summaries, which are read there."""
        for row in table.dropna(subset="threshold").to_dict("records"):
            if not row.get("overall"):
                self._add(self.stays["score"] >= row["threshold"], self._site(row["environment"]))

    def _subgroups(self, table):
        rows = table[~table["withheld"]]
        for _, group in rows.groupby(["by", "group"]):
            at_sites = np.zeros(len(self.stays), bool)
            for row in group[~group["overall"]].to_dict("records"):
                name, members = row["environment"], self._members(row)
                cell = self._counted((members & part for part in self._parts_of(name)), row)
                self._add(cell, self._site(name))
                at_sites |= cell
            for row in group[group["overall"]].to_dict("records"):
                rest = self._withholding(self.shown["environment"])
                candidates = [at_sites, *(self._members(row) & each for each in rest)]
                self.cells.append(self._counted(candidates, row))

    def _withholding(self, names):
        """The stays of these sites, with and without those whose weights would tell scores."""
        among = self.stays["site"].isin(names)
        patients = self.stays.groupby(["site", "label"])["patient"].nunique()
        rare = patients.index[patients < 5].get_level_values("site")
        return among, among & ~self.stays["site"].isin(rare)

    def _regions(self, table):
        for row in table.to_dict("records"):
            own = self.shown[self.shown["region"] == row["region"]]
            assert (row["stays"], row["events"]) == (own["stays"].sum(), own["events"].sum())
            self.cells.append(np.any([self._site(name) for name in own["environment"]], axis=0))

    def _monitor(self, table):
        for name, rows in table.groupby("environment"):
            for look, row in zip(self.looks[name], rows.to_dict("records"), strict=True):
                self._add(self._counted([look], row), self._site(name))

    # A summary

    def _summary_of_site(self, entries, site, threshold):
        name, score = entries["name"], self.stays["score"]
        self.cells.append(site.to_numpy())
        if "alert_rate" in entries["figures"]:
            self._add(score >= threshold, site)
        for key, entry in entries.items():
            if key == "bins":
                self._add_bins(site, entry)
            elif key in ("alerts", "thresholds", "alarms"):
                for point in entry.get("thresholds", ()) if key == "alarms" else entry:
                    self._add(score >= point["threshold"], site)
            elif key in ("groups", "periods"):
                for cell in entry:
                    parts = (self._members(cell) & part for part in self._parts_of(name))
                    self._add(self._counted(parts, cell), site)
            elif key == "monitor":
                for look, counts in zip(self.looks[name], entry["looks"], strict=True):
                    self._add(self._counted([look], counts), site)
            else:
                assert key in SITE_ENTRIES, f"The reader does not know the entry {key}."

    def _pooled_cell(self, cell, kind, sites):
        """A cell that was added up over the sites which withhold it."""
        members = self._members(cell)
        names = [
            site["name"]
            for site in sites
            if "name" in site
            and not any(self._members(each).equals(members) for each in site.get(kind, ()))
        ]
        self.cells.append(
            self._counted([members & rest for rest in self._withholding(names)], cell)
        )


def _scaled_weights(stays):
    """Each site's weights, scaled as a report scales them: its events weigh 1 on average."""
    if "weight" not in stays:
        return np.ones(len(stays))
    weight, site = stays["weight"], stays["site"]
    is_small = stays.groupby("site")["patient"].transform("nunique") < 10
    site = site.astype(str).mask(is_small, "")
    unit = weight.where(stays["label"] == 1).groupby(site).transform("mean")
    return (weight / unit.fillna(weight.groupby(site).transform("mean"))).to_numpy()
