"""Every command and its Python call, on a small and a large input. It prints a table of seconds.

    python -m benchmarks.every_command [NAME ...]

The hospitals differ in size, level of risk and discrimination. No other benchmark reads them.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.commands import measure
from ood_icu import Cohort, Result, leave_one_out, validate
from ood_icu.data.table.source import Tables
from ood_icu.workflows.predict import predict
from ood_icu.workflows.report import report
from ood_icu.workflows.settings import Settings
from ood_icu.workflows.study import study
from ood_icu.workflows.summaries import audit_summaries, summarise
from ood_icu.workflows.train import train

#: Rows and sites. A table to learn from has a fifth of each of the large one's.
SIZES = {"small": (3000, 8), "large": (500_000, 250)}
INPUTS = ["age", "gender", "unit", *(f"lab_{i}" for i in range(12))]
AUDITS = {
    "audit": {},
    "audit, with a rival, subgroups, time and regions": {
        "columns": {"score": ["score", "old"], "time": "admitted"},
        "by": ["age", "gender"],
        "threshold": 0.2,
        "within": "region",
    },
    "audit, with patients who return": {"columns": {"patient": "person"}},
    "audit, monitoring": {"columns": {"time": "admitted"}, "monitor": 36, "monitor_sites": 250},
    "audit, by a horizon": {"columns": {"follow_up": "days"}, "horizon": 28},
    "audit, of sampled controls": {"prevalence": 0.05},
}


def stays(rows, sites):
    random = np.random.default_rng(2027)
    site = random.choice(sites, rows, p=random.dirichlet(np.full(sites, 2)))
    labs, age = random.normal(size=(rows, 12)), random.normal(64, 15, rows).clip(18, 95).round()
    severity = labs[:, :4].sum(1) * 0.6 + (age - 64) / 40
    truth = random.normal(1, 0.15, sites)[site] * severity + random.normal(-2.4, 0.3, sites)[site]
    event, lost = random.random(rows) < expit(truth), random.exponential(150, rows)
    columns = {
        "site": [f"Hospital {i}" for i in site],
        "region": [f"Region {i}" for i in site % max(2, sites // 12)],
        "person": site * rows + random.integers(3 * np.bincount(site)[site]),
        "label": event.astype(int),
        "score": expit(severity - 2.4).round(5),
        "old": expit(0.7 * severity + 0.6 * labs[:, 5] - 2.2).round(5),
        "age": age,
        "gender": random.choice(["female", "male"], rows),
        "unit": random.choice(list("ABCDEF"), rows),
        "admitted": pd.Timestamp("2022") + pd.to_timedelta(random.integers(1095, size=rows), "D"),
        "days": np.where(event, random.uniform(0, 28, rows), np.minimum(lost, 90)).round(1),
    }
    measured = np.where(random.random(labs.shape) < 0.1, np.nan, labs.round(2))
    return pd.DataFrame(columns | dict(zip(INPUTS[3:], measured.T, strict=True)))


def jobs(rows, sites, folder):
    """Each one's title, its command and that command's keys, and its call given a new folder."""
    scores = stays(rows, sites).drop(columns=INPUTS[2:])
    scores.to_csv(file := folder / "scores.csv", index=False)
    for title, keys in AUDITS.items():
        given = {"predictions": file, **keys}
        yield title, "audit", given, lambda _, keys=keys: validate(scores, **keys)
    audited, summaries = folder / "audit" / "out", folder / "summarise" / "out"
    given = {"predictions": file, "run": audited}
    yield "correct", "correct", given, lambda _: Result.open(audited).correct(scores)
    yield "report", "report", {"run": audited}, lambda out: report(audited, out)
    yield "summarise", "summarise", {"predictions": file}, lambda out: summarise(scores, out)
    yield "audit summaries", "audit", {"summaries": summaries}, lambda _: audit_summaries(summaries)

    table = stays(
        *(max(n // 5, least) for n, least in zip((rows, sites), SIZES["small"], strict=True))
    )
    table = table[["site", "label", *INPUTS]]
    table.to_csv(file := folder / "stays.csv", index=False)
    data = {"data": "table", "data.stays": file, "data.static": INPUTS}
    learning, source = data | {"model": "logistic"}, Tables(stays=file, static=INPUTS)

    def settings(out, **more):
        return Settings(data=source, model="logistic", store=out.parent / "own store", **more)

    def cohort():
        return Cohort.from_frames(table, static=INPUTS)

    yield "prepare", "prepare", data, lambda _: cohort()
    final, trained = {"scenario": "final"}, folder / "train" / "out"
    yield "train", "train", learning | final, lambda out: train(settings(out, **final), out)
    yield (
        "predict",
        "predict",
        data | {"run": trained},
        lambda out: predict(trained, source, out, store=out.parent / "own store"),
    )
    yield "loho", "loho", learning, lambda _: leave_one_out(cohort(), "logistic")
    yield "study", "study", learning, lambda out: study(settings(out), out)


def overrides(keys, group=""):
    for name, value in keys.items():
        if isinstance(value, dict):
            yield from overrides(value, f"{name}.")
        else:
            yield (
                f"{group}{name}={str(value)!r}"
                if isinstance(value, Path)
                else f"{group}{name}={value}"
            )


def timed(rows, sites, names):
    """By title: the command's seconds, and the call's, whose imports are behind it."""
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        for title, command, keys, call in jobs(rows, sites, Path(scratch)):
            # These three leave what later ones read.
            if names and command not in names and title not in ("audit", "summarise", "train"):
                continue
            own = Path(scratch, title)
            places = {"out": own / "out", "store": own / "store"}
            cost = measure("-m", f"ood_icu.{command}", *overrides(keys | places))
            start = time.perf_counter()
            call(own / "called")
            found[title] = cost.seconds, time.perf_counter() - start
    return found


if __name__ == "__main__":
    small, large = (timed(*size, sys.argv[1:]) for size in SIZES.values())
    print("| | Small: command | Python | Large: command | Python |\n|---|---|---|---|---|")
    for title in small:
        print(f"| {title} |", *(f"{seconds:.1f} |" for seconds in (*small[title], *large[title])))
