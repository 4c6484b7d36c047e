"""`loho data=ist` beside a scikit-learn loop over the same folds. Exits with 1 if it is slower.

    python -m benchmarks.flat IST_FOLDER

Both run in this process, after one run each to load their libraries. The command starts with an
empty store, so its time includes reading the file, the statistics and every file that it writes.
The loop is handed the stays in memory, fits one penalty to the command's five, and writes nothing.
The target is the loop whose pipeline learns its encoding in each fold, as the command does. The
other loop encodes all stays once, which is faster and lets held-out stays set the scale.
"""

import contextlib
import io
import runpy
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ood_icu.config import EnvironmentRule
from ood_icu.data.cohort.cohort import load_cohort
from ood_icu.protocol.environments import Part, assign_environments

REPEATS = 2


def command(name, root, folder):
    """The wall and CPU seconds of a command."""
    places = f"data.root='{root}'", f"out='{folder / 'out'}'", f"store='{folder / 'store'}'"
    sys.argv = [name, "data=ist", "logger=none", *places]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return timed(lambda: runpy.run_module(f"ood_icu.{name}", run_name="__main__"))[:2]


def scikit_learn_loop(cohort, encode_once):
    """Each held-out hospital's AUROC, and its model's on the others' test stays."""
    environments, stays = assign_environments(cohort, EnvironmentRule(), 0), cohort.stays
    numbers = [feature.name for feature in cohort.static if not feature.categorical]
    categories = [feature.name for feature in cohort.static if feature.categorical]
    encode = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
    )
    inputs = encode.fit_transform(stays) if encode_once else stays[numbers + categories].iloc
    model = LogisticRegression() if encode_once else make_pipeline(encode, LogisticRegression())
    labels, aurocs = cohort.labels, []
    for name in environments.names:
        others = [other for other in environments.names if other != name]
        train = environments.rows(others, Part.train, Part.val)
        model.fit(inputs[train], labels[train])
        tested = environments.rows([name]), environments.rows(others, Part.test)
        aurocs.append(
            [roc_auc_score(labels[r], model.decision_function(inputs[r])) for r in tested]
        )
    return pd.DataFrame(aurocs, columns=["out_of_domain", "in_domain"])


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    found = work()
    return time.perf_counter() - wall, time.process_time() - cpu, found


def main(root, scratch):
    command("prepare", root, scratch / "cohort")
    cohort, rows = load_cohort(scratch / "cohort" / "out"), []
    for i in range(1 + REPEATS):
        seconds = command("loho", root, scratch / str(i))
        runs = {"loho": (*seconds, pd.read_csv(scratch / str(i) / "out" / "ranking.csv"))}
        for title, once in ("pipeline", False), ("encoded once", True):
            runs[title] = timed(partial(scikit_learn_loop, cohort, once))
        for title, (wall, cpu, folds) in runs.items() if i else ():
            rows.append((title, len(folds), folds["in_domain"].median(), wall, cpu))
    table = pd.DataFrame(rows, columns=["run", "folds", "in_domain", "seconds", "cpu_seconds"])
    table = table.groupby("run", sort=False).median()
    table["loho_takes"] = table.loc["loho", "seconds"] / table["seconds"]
    print(table.round(3).to_string())
    return int(table.loc["pipeline", "loho_takes"] > 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(sys.argv[1]).resolve(), Path(folder)))
