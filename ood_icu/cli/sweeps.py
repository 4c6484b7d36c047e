"""The table that ends a multirun: its jobs, best first by their figure on validation stays."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from ood_icu.errors import UserError

#: The folder of the multirun that this process has started.
STARTED: list[Path] = []


class NoteFolder(Callback):
    """Notes a sweep's start, since Hydra reports its end only if every job succeeds."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        STARTED[:] = [Path(config.hydra.sweep.dir).absolute()]


def show_jobs(folder: Path) -> None:
    """Print the table and write it as `jobs.csv`, if the jobs trained any model."""
    from ood_icu.cli import terminal
    from ood_icu.results import files

    if (jobs := jobs_table(folder)) is not None:
        files.write_csv(folder / "jobs.csv", jobs)
        terminal.show_table("Jobs, best first on their validation stays", jobs)
        terminal.say(str(folder))


def jobs_table(folder: Path) -> Any:
    """For each finished job that trained: its folder, the settings that vary, and `val_auroc`.

    That is the mean over its tested models. Test figures are left out, since choosing a setting by
    them would make them too high.
    """
    import pandas as pd  # Hydra loads this module before every command

    from ood_icu.results.result import Result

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
