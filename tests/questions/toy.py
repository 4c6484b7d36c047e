"""A whole question in one file: do night admissions have more events than the model predicts?"""

import pandas as pd

from ood_icu.audit.analysis import Count, Stored
from ood_icu.config.keys import Keys, key
from ood_icu.drawing.blocks import Answer, CardRow
from ood_icu.drawing.exhibits import SITE, Column, Table
from ood_icu.privacy.suppression import Grouping
from ood_icu.questions.question import Question
from ood_icu.store.contents import Section


class NightOptions(Keys):
    night_from: int = key(22, "The hour at which night begins", ge=0, le=23)


class Night(Stored):
    events: Count
    predicted: float


class Nights(Question):
    name = "nights"
    section = "nights", "By night"
    entries = {"night": Night}  # noqa: RUF012
    reads = ("hour",)

    def cells(self, sites):
        late = sites.column(sites.predictions.groups["hour"]) >= self.options.night_from
        return {"night": Grouping(pd.Categorical(late.map({True: "night"})))}

    def measure(self, sites, admitted):
        night = sites.stays.where(admitted["night"].groups.notna())
        sums = zip(night.stays, night.events, night.total(night.score), strict=True)
        return [{"night": n and {"events": k, "predicted": due}} for n, k, due in sums]

    def combine(self, summaries, options):
        nights = {s.name: s.entries["night"] for s in summaries.shown if "night" in s.entries}
        table = pd.DataFrame(nights.values(), pd.Index(nights, name="environment"), dtype=float)
        return Section({}, {"nights": table.reset_index()})

    def answer(self, findings):
        events = findings.table("nights")["events"].sum()
        return Answer("How does it do at night?", f"{events:.0f} events came by night.")

    def card_rows(self, findings):
        for row in findings.table("nights").itertuples():
            yield row.environment, CardRow("Predicted by night", f"{row.predicted:.0f} events")

    def exhibits(self, findings):
        columns = [SITE, Column("events", "Events", ".0f")]
        yield Table("nights", "Night admissions", "", findings.table("nights"), columns)
