"""Every built-in model's AUROC on PhysioNet 2012, and between PhysioNet 2019's two systems.

    python -m benchmarks.models DIR [--splits 5] [--models small lstm] [--with KEY=VALUE ...]

DIR holds physionet2012/ and physionet2019/. Each model gets all features, and validation stays
choose whether it gets masks too. The models are kept in the store, so a second run carries on.
"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.commands import run
from ood_icu.config.keys import choices_of
from ood_icu.data.physionet2012 import UNITS

MODELS = {name: [f"model={name}"] for name in choices_of("model")}
MODELS["ensemble"] = ["model=small", "model.ensemble=5"]
COMMON = "data.features=all", "+tune.masks=[false,true]", "logger=none"


def result_of(command, store, *overrides):
    with tempfile.TemporaryDirectory() as scratch:
        result = run(command, Path(scratch, "out"), store, *COMMON, *overrides).result
        stays = result.path / "loho_predictions.parquet"
        return result.table("models"), pd.read_parquet(stays) if command == "loho" else None


def on_2012(root, store, overrides, splits):
    """Trained and tested on all four units: means over several divisions of the stays."""
    data = "data=physionet2012", f"data.root='{root / 'physionet2012'}'", "scenario=merged"
    choices = *data, f"split.test=[{','.join(UNITS.values())}]", *overrides
    tried = [result_of("train", store, *choices, f"split.seed={s}")[0] for s in range(splits)]
    chosen = pd.concat(tried).query("chosen")
    return {
        "2012, validation": chosen["val_auroc"].mean(),
        "2012, test": chosen["auroc"].mean(),
        "SD over splits": chosen["auroc"].std(),
    }


def on_2019(root, store, overrides):
    """Trained at one system: on its own test stays, and on all the stays of the other."""
    data = "data=physionet2019", f"data.root='{root / 'physionet2019'}'"
    _, stays = result_of("loho", store, *data, *overrides)
    found = {}
    for trained, held_out in "AB", "BA":
        for tested in trained, held_out:
            own = stays[(stays["fold"] == held_out) & (stays["site"] == tested)]
            found[f"2019, {trained} to {tested}"] = roc_auc_score(own["label"], own["score"])
    return found


def line(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--store", type=Path, default=Path("outputs/store"))
    parser.add_argument("--with", dest="more", nargs="+", default=[])
    given = parser.parse_args()
    for number, name in enumerate(given.models):
        arguments = given.root, given.store, [*MODELS[name], *given.more]
        row = on_2012(*arguments, given.splits) | on_2019(*arguments)
        if number == 0:
            line("Model", *row)
            line(*["---"] * (1 + len(row)))
        line(f"`{' '.join(MODELS[name])}`", *(f"{figure:.3f}" for figure in row.values()))
