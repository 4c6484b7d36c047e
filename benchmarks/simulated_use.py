"""What comes of following each site's decision, in worlds that are drawn at random."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import expit, xlogy

from benchmarks.findings import Finding
from benchmarks.simulated.follow_up import HORIZON
from benchmarks.simulated.worlds import World, draw_world
from ood_icu import validate
from ood_icu.audit.verdicts import DROPS, MISCALIBRATIONS, UNFIT
from ood_icu.stats.stays import ratio

WORLDS, NOISE_DRAWS = 2000, 400
#: The targets are for worlds with this many sites and events.
FEWEST_SITES, FEWEST_EVENTS = 3, 40
#: A world is made worse if its log loss rises by this much.
HARM = 0.001
STRATA = {
    "events": {0.01: "0.3% to 1%", 0.05: "1% to 5%", 0.2: "5% to 20%", 1: "20% to 70%"},
    "sites": {9: "3 to 9", 49: "10 to 49", 300: "50 to 300"},
    "stays": {99: "12 to 99", 999: "100 to 999", 20_000: "1,000 to 20,000"},
}
CLEARED = ["as_is", "provisional", "corrected"]


def findings(worlds: int = WORLDS) -> Iterator[Finding]:
    yield from following(pd.DataFrame(filter(None, map(followed, range(worlds)))))
    for event_rate in 0.6, 0.3, 0.1:
        cleared = np.mean([is_noise_cleared(seed, event_rate) for seed in range(NOISE_DRAWS)])
        what = f"noise at one site of 40 stays, with {event_rate:.0%} events: cleared"
        yield Finding(what, cleared, most=0.25 if event_rate == 0.6 else None)


def following(worlds: pd.DataFrame) -> Iterator[Finding]:
    """The figures over the worlds that have targets, then by stratum, and then for the rest."""
    has_events = worlds["seen_events"] >= FEWEST_EVENTS
    gated = worlds[has_events & (worlds["sites"] >= FEWEST_SITES)]
    yield from _figures(gated, "all", has_targets=True)
    for column, names in STRATA.items():
        for name, stratum in gated.groupby(
            pd.cut(gated[column], [0, *names], labels=names.values())
        ):
            yield from _figures(stratum, f"{name} {column}", has_targets=True)
    for design, stratum in gated.groupby("design"):
        yield from _figures(stratum, str(design), has_targets=True)

    lone = worlds[(worlds["sites"] == 1) & worlds["sound"]]
    yield Finding("a lone sound site: told to correct", lone["corrected"].mean(), most=0.25)
    yield from _figures(worlds[has_events & (worlds["sites"] < FEWEST_SITES)], "1 or 2 sites")
    yield from _figures(worlds[~has_events], f"under {FEWEST_EVENTS} events")


def _figures(worlds: pd.DataFrame, name: str, has_targets: bool = False) -> Iterator[Finding]:
    """Each world weighs the same, however many sites it has."""
    sound, differing = worlds[worlds["sound"]], worlds[~worlds["sound"]]
    helping = ratio(differing["helped"].sum(), differing["corrected"].sum())
    figures = [
        ("a true model's risks over the truth", sound["over_truth"].mean(), 0.97, 1.03),
        ("sound sites told to correct", sound["corrected"].mean(), None, 0.10),
        ("corrections that truly help", helping, 0.80, None),
        ("worlds made worse", (worlds["excess_loss"] > HARM).mean(), None, 0.03),
        (
            "ranges that hold the truth",
            ratio(worlds["held"].sum(), worlds["corrected"].sum()),
            0.75,
            None,
        ),
    ]
    corrected_over_truth = ratio(differing["corrected_risk"].sum(), differing["true_risk"].sum())
    figures += [
        ("where sites differ, corrected risks over the truth", corrected_over_truth, None, None),
        ("a true model's typical O/E", sound["typical_oe"].mean(), None, None),
        (
            "sound worlds with any flag",
            sound["flagged"].mean(),
            None,
            0.07 if name == "all" else None,
        ),
    ]
    for what, value, *target in figures:
        yield Finding(f"{name} ({len(worlds)}): {what}", value, *(target if has_targets else ()))


def followed(seed: int) -> dict | None:
    """Audit one world, apply the decisions to new stays, and score those by their true risks."""
    random = np.random.default_rng(seed)
    world = draw_world(random)
    stays = world.stays(random)
    if "days" in stays and stays["days"].max() < HORIZON:  # no one was followed that far
        return None
    result = validate(stays, **world.keys(stays))
    stays = result.correct(world.new_stays()).dropna(subset="corrected_score")
    loss = _log_loss(stays["corrected_score"], stays["risk"]) - _log_loss(
        stays["score"], stays["risk"]
    )
    by_site = stays.assign(excess_loss=loss).groupby("site").mean()
    totals = by_site.mul(world.sizes[by_site.index], axis=0).sum() / world.sizes.sum()

    decisions = result.findings.decisions.sites
    corrected = {int(name): told for name, told in decisions.items() if told.use == "corrected"}
    held = [_share_held(world, site, told.correction) for site, told in corrected.items()]
    flags = result.sites[["verdict", "calibration"]].isin(UNFIT + DROPS + MISCALIBRATIONS)
    at_corrected = by_site.loc[list(corrected)].sum() / len(world.sizes)
    return {
        "design": world.design,
        "sound": world.is_sound,
        "events": world.event_rate,
        "sites": len(world.sizes),
        "stays": np.median(world.sizes),
        "flagged": flags.any(axis=None),
        "typical_oe": result.facts["ranking"]["typical"].get("oe_ratio"),
        "corrected_risk": at_corrected["corrected_score"] / world.event_rate,
        "true_risk": at_corrected["risk"] / world.event_rate,
        "seen_events": result.facts["ranking"]["totals"]["events"],
        "over_truth": totals["corrected_score"] / totals["risk"] if len(stays) else np.nan,
        "excess_loss": totals["excess_loss"],
        # These three are shares of the world's sites.
        "corrected": len(corrected) / len(world.sizes),
        "helped": (by_site.loc[list(corrected), "excess_loss"] < 0).sum() / len(world.sizes),
        "held": sum(held) / len(world.sizes),
    }


def _log_loss(score: pd.Series, risk: pd.Series) -> pd.Series:
    return -xlogy(risk, score) - xlogy(1 - risk, 1 - score)


def _share_held(world: World, site: int, correction) -> float:
    worked = correction.worked_risks
    return np.mean([r.low <= world.true_risk(site, r.predicted) <= r.high for r in worked])


def is_noise_cleared(seed: int, event_rate: float) -> bool:
    """One site's scores are shuffled, beside 40 of about 100 stays at which AUROC is near 0.79."""
    random = np.random.default_rng(seed)
    sizes = np.append(40, 50 + random.lognormal(np.log(40), 1, 40).astype(int))
    site = np.arange(len(sizes)).repeat(sizes)
    mean = {0.6: 0.55, 0.3: -1.15, 0.1: -2.8}[event_rate]
    risk = expit(random.normal(mean, 1.35 * random.lognormal(0, 0.1, len(sizes))[site]))
    label = random.random(len(site)) < risk
    risk[:40] = random.permutation(risk[:40])
    sites = validate(pd.DataFrame({"site": site, "label": label, "score": risk})).sites
    return sites.set_index("environment").at["0", "use"] in CLEARED
