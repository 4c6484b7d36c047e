"""The commands, and each one's part of the tree of settings. Any other key is an error."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ood_icu import config
from ood_icu.config.keys import Entry, Keys, choices_of, key, unknown_key
from ood_icu.config.questions import AlertOptions, SubgroupOptions
from ood_icu.errors import UserError, listing
from ood_icu.questions import QUESTIONS


class Everywhere(config.StoreOptions):
    """The keys that every command takes, so that one script can pass them to all."""

    out: Path | None = key(None, "The output folder; null is a dated one under outputs/")
    logger: Any = key("wandb", "Where runs are logged; W&B is offline unless asked", choice=True)
    launcher: Any = key(None, "What runs a sweep's jobs", choice=True)
    sweep: Any = key(None, "With -m, a ready sweep, as in +sweep=loho", choice=True)
    trainer: config.Threads = key()


class Command(NamedTuple):
    summary: str
    sections: tuple[type[Keys], ...]
    #: For keys that users may well try, what to do instead.
    instead: Mapping[str, str] = {}
    #: Whether it also takes the keys of every question.
    takes_questions: bool = False
    #: The keys of those sections that it takes, if not all.
    only: tuple[str, ...] = ()

    def entries(self, *more: type[Keys]) -> dict[str, Entry]:
        """The keys that the command takes, and those of `more`, by their dotted names."""
        entries = _entries_of(self.sections)
        if self.takes_questions:
            entries |= _entries_of(QUESTIONS.values())
        if self.only:
            entries = {name: entries[name] for name in self.only}
        return entries | _entries_of(more)


def _entries_of(sections: Iterable[type[Keys]]) -> dict[str, Entry]:
    return {name: entry for section in sections for name, entry in section.entries().items()}


_COHORT = config.SourceOptions, config.SourceDefaults
_TRAINING = *_COHORT, config.TaskOptions, config.TrainingOptions
_FOLDS = config.AuditOptions, AlertOptions, SubgroupOptions
_OWN_TABLES = {
    "columns": "For your own tables, use data=table and data.{key}.",
    "predictions": "Use audit for a file of predictions.",
    "site_table": "Use data.site_table.",
    "by": "Use environment.by, or loho for subgroups.",
}
_NO_SPLIT = dict.fromkeys(
    ("holdout", "split"), "It holds out every site in turn. Use train for one."
)
COMMANDS = {
    "audit": Command(
        "Judge any model's predictions, site by site",
        (
            config.PredictionOptions,
            config.SummariesOptions,
            config.ReferenceOptions,
            config.AuditOptions,
        ),
        {
            "environment": "Name the column to group by with columns.site.",
            "data.columns": "Use {rest}.",
            "data": "Name the file with predictions=FILE.",
            "task": "Name the column with columns.label, and say what it is with outcome.",
        },
        takes_questions=True,
    ),
    "summarise": Command(
        "Write the summary that a hospital sends in place of its predictions",
        (config.PredictionOptions, config.SummaryOptions),
        takes_questions=True,
    ),
    "correct": Command(
        "Apply each site's correction to a table of scores",
        (config.RunOptions, config.PredictionOptions, config.SummaryOptions),
        only=(
            *("run", "predictions", "columns.site", "columns.score"),
            *("encoding", "missing", "scale", "within"),
        ),
    ),
    "study": Command(
        "Rank the sites, test whether local data helps, and write the report",
        (*_TRAINING, *_FOLDS, config.SplitOptions, config.StudyOptions),
        _OWN_TABLES
        | {
            "scenario": "A study compares several: list them, as in study.scenarios=[erm,ermid].",
            "sampling": "A study compares several: list them, as in study.samplings=[resampled].",
            "algorithm": "A study compares several: list them, as in study.algorithms=[erm,irm].",
            "rivals": "Use study.rivals.",
            "shard": "Run the shards with loho; study then finds their models in the store.",
        },
    ),
    "loho": Command(
        "Rank the sites by leaving each one out, and write the report",
        (*_TRAINING, *_FOLDS, config.MethodOptions, config.RivalOptions, config.ShardOptions),
        _OWN_TABLES
        | _NO_SPLIT
        | {"scenario": "Its folds are all ERM. Use train or study.", "study.rivals": "Use rivals."},
    ),
    "train": Command(
        "Train and test one model",
        (*_TRAINING, config.SplitOptions, config.ScenarioOptions, config.MethodOptions),
        _OWN_TABLES | {"study": "Use study, or a multirun with -m."},
    ),
    "predict": Command(
        "Score a cohort with a model from train",
        (config.PredictOptions, *_COHORT),
        _OWN_TABLES
        | dict.fromkeys(("task", "outcome"), "The model brings its own. Train another for this.")
        | {"model": "Name the folder that train wrote with run=DIR."},
    ),
    "prepare": Command(
        "Build a cohort and write it out",
        (*_COHORT, config.TaskOptions, config.OutcomeOptions, config.PrivacyOptions),
        _OWN_TABLES,
    ),
    "sample": Command("Write simulated tables to try the other commands on", ()),
    "report": Command("Redraw the report of a finished folder", (config.RunOptions,)),
    "dashboard": Command("Create a dashboard in your W&B project", ()),
}
#: Ways of calling a command that take only some of its keys.
VARIANTS = {
    "audit summaries=DIR": Command(
        "Judge the sites from their summaries",
        (
            config.SummariesOptions,
            config.ReferenceOptions,
            config.ToleranceOptions,
            config.OutcomeOptions,
        ),
        {"": "It needs the rows, so each hospital gives such keys to summarise."},
    ),
    "leave_one_out": Command(
        "loho on a cohort in memory",
        (config.TrainingOptions, *_FOLDS, config.MethodOptions, config.RivalOptions),
        _NO_SPLIT,
    ),
}


def tree() -> dict[str, Entry]:
    """Every key of every command."""
    return {k: v for each in COMMANDS.values() for k, v in each.entries(Everywhere).items()}


def defaults() -> dict[str, Any]:
    """The tree as Hydra's config, less the choices, which `conf/config.yaml` makes."""
    config: dict[str, Any] = {}
    for name, entry in tree().items():
        group, _, last = name.rpartition(".")
        if not entry.choice:
            node = config.setdefault(group, {}) if group else config
            node.update(entry.default if last == "*" else {last: entry.default})
    return config


def check_keys(name: str, keys: Iterable[tuple[str, Any]], *more: type[Keys]) -> None:
    """Refuse a key that the command `name` would ignore. `more` are further keys to accept."""
    command = (COMMANDS | VARIANTS)[name]
    entries = command.entries(*more)
    for dotted, value in keys:
        if not _takes(entries, dotted):
            raise _refusal(name, command, dotted)
        if isinstance(value, Mapping) and dotted not in entries:
            check_keys(name, ((f"{dotted}.{k}", v) for k, v in value.items()), *more)


def _takes(entries: Mapping[str, Entry], dotted: str) -> bool:
    """Whether `dotted` is one of these keys, a group of them, or below one that is open."""
    return any(
        f"{name}.".startswith(f"{dotted}.")
        or (entry.open and dotted.startswith(f"{name.removesuffix('.*')}."))
        for name, entry in entries.items()
    )


def _refusal(name: str, command: Command, dotted: str) -> UserError:
    if not _takes(tree(), dotted):
        return unknown_key(dotted, tree())
    cure = f"It is a key of {listing(_takers(dotted))}."
    for tried, instead in reversed([*command.instead.items()]):
        if not tried or f"{dotted}.".startswith(f"{tried}."):
            cure = instead.format(key=dotted, rest=dotted.partition(".")[2])
    return UserError(f"{name} does not take {dotted}. {cure}")


def _takers(dotted: str) -> list[str]:
    """The commands that take a key."""
    return [name for name, each in COMMANDS.items() if _takes(each.entries(Everywhere), dotted)]


_PREFACE = """# Keys

<!-- `make keys` writes this page from the tree of settings. -->

Give a key to a command as `key=value`, or [in Python](python.md) as a keyword, with a dict for each
group. A key that a command would not use is an error, which names the right one. The keys of a
source, a model and a logger are explained in their files under [`conf/`](../../conf), and in
[Cohorts](cohorts.md), [Models and training](training.md) and [Weights & Biases](wandb.md).
"""


def reference() -> str:
    """The text of docs/reference/keys.md."""
    lines = [_PREFACE, "| Key | Default | Meaning | Commands |", "|---|---|---|---|"]
    for name, entry in sorted(tree().items()):
        default = yaml.safe_dump([entry.default], default_flow_style=True).strip()[1:-1]
        names = choices_of(name) if entry.choice else entry.choices
        meaning = entry.meaning
        if names:
            meaning += ": " + ", ".join(f"`{choice}`" for choice in names)
        takers = _takers(name)
        where = "all" if len(takers) == len(COMMANDS) else ", ".join(takers)
        lines.append(f"| `{name}` | `{default}` | {meaning} | {where} |")
    return "\n".join(lines) + "\n"
