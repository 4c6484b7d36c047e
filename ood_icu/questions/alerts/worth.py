"""What the alerts do, in words."""

from collections.abc import Iterator

from ood_icu.reporting import words
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.site_sentences import on_corrected_scale
from ood_icu.reporting.words import Conclusion, counted

WORTH = {
    "better": "do better here than alerting for everyone or for no one",
    "unclear": "are not shown to do better here than alerting for {other}",
    "worse": "do worse here than alerting for {other}",
}


def of_alerts(findings: Findings) -> Conclusion | None:
    """Over the sites that show their alerts."""
    if (threshold := findings.summary.get("alert_threshold")) is None:
        return None
    if (sites := findings.sites.dropna(subset="alert_rate")).empty:
        if not findings.summary["totals"]["stays"]:
            return None
        return Conclusion("No site has the patients to show its alerts", "")
    alerts, events = sites["alert_rate"] @ sites["stays"], sites["events"].sum()
    caught, outcome = sites["sensitivity"].fillna(0) @ sites["events"], findings.outcome.event
    cut = f"from {_cut(threshold, findings)}"
    if not alerts:
        return Conclusion(f"It never alerts {cut}", "")
    said = (
        f"{cut} it alerts for {alerts / sites['stays'].sum():.0%} of stays, and catches "
        f"{caught / max(events, 1):.0%} of {outcome}s; "
        f"{caught / alerts:.0%} of its alerts are right"
    )
    if len(sites) < len(findings.sites):
        said = f"at the {counted(len(sites), 'site')} large enough to show them, {said}"
    if "alerts" not in sites:
        return Conclusion(f"They catch {caught / max(events, 1):.0%} of {outcome}s", said)
    better, worse = (sites[sites["alerts"] == worth] for worth in ("better", "worse"))
    blanket = "than alerting for everyone or for no one"
    if len(findings.sites) == 1:
        worth = (
            "do better" if len(better) else "do worse" if len(worse) else "are not clearly better"
        )
        return Conclusion(f"They {worth} {blanket}", said)
    if len(worse):
        said += f"; they do worse at {words.places(worse['environment'], 4)}"
    among = counted(len(findings.sites), "site")
    return Conclusion(
        f"At {len(better) or 'none'} of {among} they do clearly better {blanket}", said
    )


def alerts_at_sites(findings: Findings, flagged: bool) -> Iterator[tuple[str, str]]:
    """A sentence for each site that is `flagged` for its alerts, or for each that is not."""
    if "alerts" not in findings.sites:
        return
    cut = _cut(findings.summary["alert_threshold"], findings)
    for site in findings.sites.dropna(subset="alerts").to_dict("records"):
        if flagged != ("alerts" in words.listed(site["concerns"])):
            continue
        other = "everyone" if site["net_benefit_all"] > 0 else "no one"
        both = cut + on_corrected_scale(site["corrected_threshold"], site["group"], "%")
        said = f"Alerts from {both} {WORTH[site['alerts']].format(other=other)}"
        if flagged:
            said += ", and still would on corrected risks"
        elif site["alerts"] == "worse" and site["group"] in words.USABLE:
            said += ". Keep them off until an audit finds a threshold that does better"
        yield site["environment"], f"{said}."


def _cut(threshold: float, findings: Findings) -> str:
    return (
        f"a risk of {100 * threshold:g}%"
        if findings.summary["probabilities"]
        else f"a score of {threshold:g}"
    )
