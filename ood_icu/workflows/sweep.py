"""A multirun's jobs, side by side."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from ood_icu.errors import UserError
from ood_icu.results.result import Result


def jobs_table(folder: Path) -> pd.DataFrame | None:
    """For each finished job that trained: its folder, the settings that vary, and `val_auroc`.

    That is the mean over its tested models. Test figures are left out, since choosing a setting by
    them would make them too high.
    """
    configs, rows = [], []
    for facts in sorted(folder.glob("*/run.json"), key=lambda p: p.parent.name.zfill(9)):
        with suppress(UserError):  # a job that did not finish has said why
            result = Result.open(facts.parent)
            if (models := result.table("models")) is not None and len(models):
                chosen = models[models["chosen"]]
                figures = {
                    "models": len(chosen),
                    "val_auroc": chosen["val_auroc"].astype(float).mean(),
                }
                rows.append({"job": facts.parent.name} | figures)
                configs.append(result.facts["config"])
                simulated = result.facts.get("simulated")
    if not rows:
        return None
    settings = pd.json_normalize(configs).map(lambda value: "" if value != value else str(value))
    settings = settings.loc[:, settings.nunique() > 1]
    for group in "model", "algorithm":
        # The options of a named choice follow from its name, unless they were swept as well.
        if (name := f"{group}.name") in settings:
            options = [key for key in settings if key.startswith(f"{group}.") and key != name]
            follow = settings.groupby(name)[options].nunique().max() == 1
            settings = settings.drop(columns=follow.index[follow]).rename(columns={name: group})
    table = pd.DataFrame(rows)
    table = pd.concat([table[["job"]], settings, table.drop(columns="job")], axis=1)
    table = table.rename(columns=lambda key: key.replace(".options.", "."))
    table = table.sort_values("val_auroc", ascending=False, kind="stable")
    return table.assign(simulated=True) if simulated else table
