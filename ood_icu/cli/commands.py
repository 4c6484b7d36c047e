"""The commands, and the keys that each one reads. Any other key is an error, never ignored.

A key stands for all those below it: `model` covers `model.hidden`.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ood_icu.errors import UserError, listing

EVERYWHERE = ("out", "store", "logger", "trainer.threads", "launcher", "sweep", "hydra")
#: These have an effect on a cohort only if its source has a field of the same name.
READING = ("encoding", "missing", "event", "non_event", "time_format", "accept")
SOURCE = ("data", "experiment", "paper", "privacy", *READING)
COHORT = (*SOURCE, "task", "outcome")
TRAINING = (
    *("environment", "split.seed", "model", "tune", "optimizer", "scheduler", "loss", "callbacks"),
    *("trainer", "seed", "intervals"),
)
JUDGING = ("selection", "ranking", "intervals", "tolerance", "privacy", "threshold")
PREDICTIONS = (
    "predictions",
    "columns",
    "site_table",
    "scale",
    "by",
    "bands",
    "period",
    "threshold",
    "outcome",
    *READING,
)


class Command(NamedTuple):
    summary: str
    keys: tuple[str, ...]
    #: For keys that users may well try, what to do instead.
    instead: Mapping[str, str] = {}


_OWN_TABLES = {
    "columns": "For your own tables, use data=table and data.{key}.",
    "predictions": "Use audit for a file of predictions.",
    "site_table": "Use data.site_table.",
    "by": "Use environment.by, or audit for subgroups.",
}

COMMANDS = {
    "audit": Command(
        "Judge any model's predictions, site by site",
        (*PREDICTIONS, "summaries", "reference", *JUDGING),
        {
            "environment": "Name the column to group by with columns.site.",
            "data.columns": "Use {rest}.",
            "data": "Name the file with predictions=FILE.",
            "task": "Name the column with columns.label, and say what it is with outcome.",
        },
    ),
    "summarise": Command(
        "Write the summary that a hospital sends in place of its predictions",
        (*PREDICTIONS, "intervals", "privacy"),
    ),
    "study": Command(
        "Rank the sites, test whether local data helps, and write the report",
        (*COHORT, *TRAINING, *JUDGING, "holdout", "split", "study"),
        _OWN_TABLES
        | {
            "scenario": "A study compares several: list them, as in study.scenarios=[erm,ermid].",
            "sampling": "A study compares several: list them, as in study.samplings=[resampled].",
            "algorithm": "A study compares several: list them, as in study.algorithms=[erm,irm].",
            "shard": "Run the shards with loho; study then finds their models in the store.",
        },
    ),
    "loho": Command(
        "Rank the sites by leaving each one out",
        (*COHORT, *TRAINING, *JUDGING, "algorithm", "sampling", "shard"),
        _OWN_TABLES
        | dict.fromkeys(("holdout", "split"), "It holds out every site in turn. Use train for one.")
        | {
            "scenario": "Its folds are all ERM. Use train or study.",
        },
    ),
    "train": Command(
        "Train and test one model",
        (*COHORT, *TRAINING, "holdout", "split", "scenario", "sampling", "algorithm"),
        _OWN_TABLES | {"study": "Use study, or a multirun with -m."},
    ),
    "predict": Command(
        "Score a cohort with a model from train",
        ("run", *SOURCE, "unmeasured", "trust", "trainer.accelerator", "trainer.kernel"),
        _OWN_TABLES
        | dict.fromkeys(("task", "outcome"), "The model brings its own. Train another for this.")
        | {"model": "Name the folder that train wrote with run=DIR."},
    ),
    "prepare": Command("Build a cohort and write it out", COHORT, _OWN_TABLES),
    "report": Command("Redraw the report of a finished folder", ("run",)),
    "dashboard": Command("Create a dashboard in your W&B project", ()),
}


def check_key(name: str, key: str) -> None:
    """Refuse a key that the command `name` would ignore."""
    command = COMMANDS[name]
    if _covers((*command.keys, *EVERYWHERE), key):
        return
    for tried, cure in command.instead.items():
        if _covers((tried,), key):
            cure = cure.format(key=key, rest=key.partition(".")[2])
            raise UserError(f"{name} does not take {key}. {cure}")
    if others := [other for other, each in COMMANDS.items() if _covers(each.keys, key)]:
        raise UserError(f"{name} does not take {key}. It is a key of {listing(others)}.")
    raise UserError(f"{name} does not take {key}. See --help for its keys.")


def check_with_summaries(overrides: Iterable[str]) -> None:
    """Refuse a key that the hospitals fixed when they made their summaries."""
    free = ("summaries", "reference", "tolerance", "outcome", *EVERYWHERE)
    for key in (override.partition("=")[0].lstrip("+~") for override in overrides):
        if not _covers(free, key):
            raise UserError(
                f"audit summaries=DIR does not take {key}. It needs the rows, so each hospital "
                "gives such keys to summarise."
            )


def _covers(keys: tuple[str, ...], key: str) -> bool:
    return f"{key.replace('/', '.')}.".startswith(tuple(f"{known}." for known in keys))
