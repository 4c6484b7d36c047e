"""The tables with a row for each site."""

from ood_icu.reporting.findings import Findings
from ood_icu.reporting.tables import Column, Table
from ood_icu.reporting.words import VERDICTS

SITE = Column("environment", "Site")
PLANTED = {
    "none": "",
    "changed_relation": "Changed relation",
    "absent_interface": "Absent interface",
    "narrow_case_mix": "Narrow case mix",
    "other_base_rate": "Other base rate",
}


def sites(findings: Findings) -> Table:
    data, traits = findings.sites, findings.traits
    planted = traits is not None and "planted" in traits
    if traits is not None and planted:
        data = data.join(traits["planted"], on="environment")
    failed = data["reason"].str.startswith("Its fold failed", na=False)
    data = data.assign(verdict=data["verdict"].mask(failed, "failed"))
    measure = "" if findings.measure == "AUROC" else f" in {findings.measure}"
    stays = {
        "independent": " Figures are from the 80% of a site's stays that no scenario is tested on.",
        "paper": " Figures are from the 20% of a site's stays that are its test stays.",
    }.get(findings.summary.get("selection", ""), "")
    return Table(
        "sites",
        "All sites",
        f"Worst first, with 95% intervals in brackets.{stays} O/E is observed over expected "
        "events; relative O/E sets it against the same model's elsewhere, and is what is tested. "
        "The detectable drop is the smallest true loss of AUROC that a site of that size "
        f"would show four times in five.{' Planted is what the simulation put there.' * planted}",
        data,
        [
            SITE,
            Column("stays", "Stays", ",.0f"),
            Column("events", "Events", ",.0f"),
            Column("auroc", "AUROC", ".2f", ends="auroc"),
            Column("p_rank", f"Drop{measure}", "+.3f"),
            Column("q_value", "q", "p"),
            Column("verdict", "Discrimination", names=VERDICTS | {"failed": "Its model failed"}),
            Column("oe_ratio", "O/E", ".2f", ends="oe"),
            Column("relative_oe", "Relative O/E", ".2f"),
            Column("calibration", "Calibration", names=VERDICTS),
            Column("detectable_drop", "Detectable drop", ".2f"),
            Column("planted", "Planted", names=PLANTED),
        ],
        sortable=True,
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
        findings.sites,
        [
            SITE,
            Column("alert_rate", "Alerts", ".0%"),
            *(Column(key, label, ".0%", ends=key) for key, label in shares.items()),
            Column("net_benefit", "Net benefit", ".3f"),
            Column("net_benefit_all", "If all alert", ".3f"),
        ],
        sortable=True,
    )
