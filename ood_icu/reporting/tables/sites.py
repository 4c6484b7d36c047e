"""The tables with a row for each site."""

from ood_icu.reporting import site_sentences, words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.tables import Column, Table

SITE = Column("environment", "Site")
PLANTED = {
    "none": "",
    "changed_relation": "Changed relation",
    "absent_interface": "Absent interface",
    "narrow_case_mix": "Narrow case mix",
    "other_base_rate": "Other base rate",
}
POOLED = {
    "auroc": "AUROC",
    "oe_ratio": "O/E",
    "intercept": "Calibration intercept",
    "calibration_slope": "Calibration slope",
}


def sites(findings: Findings) -> Table:
    data, traits = findings.by_advice, findings.traits
    planted = traits is not None and "planted" in traits
    if traits is not None and planted:
        data = data.join(traits["planted"], on="environment")
    rows = data.to_dict("records")
    data = data.assign(
        advice=data["group"].where(data["advice"].isna(), data["advice"]),
        advice_text=[words.GROUPS[group].label for group in data["group"]],
        verdict_text=[_verdict(row, "verdict", findings) for row in rows],
        calibration_text=[_verdict(row, "calibration", findings) for row in rows],
    )
    return Table(
        "sites",
        "All sites",
        "In order of advice, with 95% intervals in brackets. O/E is observed over predicted "
        f"{findings.outcome.event}s. q is that of the site's surest flag, or else of its nearest "
        f"miss.{' Planted is what the simulation put there.' * planted}",
        data,
        [
            SITE,
            Column("advice", "Advice", wording="advice_text"),
            Column("stays", "Stays", ",.0f"),
            Column("events", f"{findings.outcome.event.capitalize()}s", ",.0f"),
            Column("auroc", "AUROC", ".2f", ends="auroc"),
            Column("verdict", "Discrimination", wording="verdict_text"),
            Column("oe_ratio", "O/E", ".2f", ends="oe"),
            Column("calibration_slope", "Slope", ".2f", ends="calibration_slope"),
            Column("calibration", "Calibration", wording="calibration_text"),
            Column("flag_q", "q", "p"),
            Column("planted", "Planted", names=PLANTED),
        ],
        sortable=True,
    )


def pooled(findings: Findings) -> Table | None:
    rows = findings.table("pooled")
    if rows is None or (rows := rows.dropna(subset="mean")).empty:
        return None
    return Table(
        "pooled",
        "Over all sites",
        "Random-effects summaries. The mean has its 95% interval. The spread is the standard "
        "deviation of the sites' true values (for O/E, of its logarithm). The range at a new site "
        "holds the true value at 95% of sites like these. Odd sites move the mean, and not the "
        "typical value.",
        rows,
        [
            Column("measure", "Measure", names=POOLED),
            Column("sites", "Sites", ",.0f"),
            Column("typical", "Typical", ".2f"),
            Column("mean", "Mean", ".2f", ends="mean"),
            Column("sd", "Spread", ".2f"),
            Column("new_low", "New site, from", ".2f"),
            Column("new_high", "to", ".2f"),
        ],
    )


def alerts(findings: Findings) -> Table | None:
    if (threshold := findings.summary.get("alert_threshold")) is None:
        return None
    shares = {
        "sensitivity": "Sensitivity",
        "specificity": "Specificity",
        "ppv": "PPV",
        "npv": "NPV",
    }
    return Table(
        "alerts",
        f"If the model alerts from a score of {threshold:g}",
        "Sensitivity is the share of events that get an alert, and PPV the share of alerts that "
        "are right, with 95% intervals. Where there is a net benefit, the model is of use at this "
        "threshold only if that is above zero and above that of alerting on everyone.",
        findings.by_advice,
        [
            SITE,
            Column("alert_rate", "Alerted", ".0%"),
            *(Column(key, label, ".0%", ends=key) for key, label in shares.items()),
            Column("net_benefit", "Net benefit", ".3f"),
            Column("net_benefit_all", "If all alert", ".3f"),
            Column("alerts", "Against both"),
        ],
        sortable=True,
    )


def _verdict(site: site_sentences.Site, column: str, findings: Findings) -> str:
    if site["group"] in ("withheld", "failed"):
        return ""
    if site[column] == "too_few_events" and (
        short := site_sentences.shortage(site, findings.outcome)
    ):
        return words.capitalised(short)
    return words.VERDICTS.get(site[column], "")
