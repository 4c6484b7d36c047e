"""What every command shares: Hydra, short errors, and the output path last."""

import atexit
import errno
import gc
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from importlib import resources
from pathlib import Path
from typing import Any, cast

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ood_icu.cli import saved_config, sweeps, terminal
from ood_icu.cli.help import help_text
from ood_icu.commands import COMMANDS, VARIANTS, Everywhere, check_keys, tree
from ood_icu.config import EnvironmentRule, SourceDefaults, TableOptions, TrainerSettings, source
from ood_icu.config.keys import as_list, unknown_key
from ood_icu.config.reading import HorizonOptions
from ood_icu.errors import WORKER_DIED, Incomplete, TrainingFailed, UserError
from ood_icu.runtime.console import escape_unprintable

Run = Callable[[DictConfig, Path], None]
#: Faults of the input or the machine. Anything else is a bug, and keeps its traceback.
EXPECTED = (UserError, OSError, HydraException, OmegaConfBaseException, BrokenExecutor)
#: Groups whose keys are those of a class of the user's choice.
OPEN_ENDED = ("tune.", "bands.", "callbacks.", "model.", "optimizer.", "scheduler.", "loss.")
QUOTING = (
    """Quote a value that holds spaces, accents or signs twice, as in holdout="'Hôpital Nord'"."""
)
#: Keys whose values are names, of which 1.10 must not become 1.1.
NAMES = ("holdout", "split.test", "split.val", "reference")
#: How many new objects Python makes between two searches for garbage.
NEW_OBJECTS = 20_000


class JobFailed(Exception):
    """One job of a sweep has failed, and has shown its error wherever it ran."""


def check_and_run(name: str, command: Run, config: DictConfig) -> float | None:
    """Shows each job's own error: Hydra's launchers would show only a sweep's first.

    A job of a sweep returns its AUROC on validation stays, for a sweeper to maximise.
    """
    out = Path(HydraConfig.get().runtime.output_dir)
    is_sweep = sweeps.is_job()
    if is_sweep:  # a launcher may have started this process
        from ood_icu.training.workers import end_with_parent

        escape_unprintable()
        end_with_parent()
    try:
        check_overrides(name, config, HydraConfig.get().overrides.task)
        sweeps.check_direction(HydraConfig.get().sweeper)
        # The jobs of a sweep share a process, which loads each library once for all.
        with nullcontext() if is_sweep else _in_background(name, config):
            command(config, out)
        _save_config(name, config, out)
        return sweeps.validation_auroc(out) if is_sweep else None
    except EXPECTED as error:
        terminal.error(explain(error))
        if isinstance(error, Incomplete):
            _save_config(name, config, out)
            terminal.say(f"The other results are in {out}")
        if isinstance(error, TrainingFailed) and sweeps.is_trial():
            return sweeps.FAILED_TRIAL
        if not is_sweep:
            sys.exit(1)
        raise JobFailed(explain(error)) from None  # exiting would end the whole sweep
    finally:
        with suppress(OSError):
            out.rmdir()  # Hydra makes it whether or not anything is written
            if config.out is None:
                out.parent.rmdir()


def _save_config(name: str, config: DictConfig, out: Path) -> None:
    if name == "report" or not (out / "run.json").exists():
        return
    keys = _top_level(COMMANDS[name].entries(Everywhere))
    if name == "predict" and not is_given("data", config):
        keys.remove("data")
    saved_config.save(name, config, keys, out)


def is_given(group: str, config: DictConfig) -> bool:
    """Whether the user chose this group, on the command line or in a saved config."""
    hydra = HydraConfig.get()
    is_saved = group in config and group not in hydra.runtime.choices
    return is_saved or any(
        name.partition(".")[0] == group for name, _ in given(hydra.overrides.task)
    )


@contextmanager
def _in_background(name: str, config: DictConfig) -> Iterator[None]:
    """Start the processes that draw a report's charts and write W&B's runs, if they are needed."""
    with ExitStack() as running:
        if name in ("audit", "study", "loho", "report") and config.shard.index is None:
            from ood_icu.drawing import converter

            running.enter_context(converter.in_background())
        if name in ("train", "study", "loho") and config.logger and "_target_" not in config.logger:
            from ood_icu.reporting.tracking import writer

            running.enter_context(writer.PROCESS.running())
        yield


def main(name: str, command: Run, description: str | None) -> None:
    escape_unprintable()
    options = get_args_parser().parse_intermixed_args()
    if options.help:
        keys = [*_top_level(COMMANDS[name].entries()), "out", "store", "logger"]
        print(help_text(description, keys, options.config_dir))
        return
    # Hydra takes overrides only in one run, with no option such as --config-dir among them.
    sys.argv[1:] = [*options.overrides, *(w for w in sys.argv[1:] if w not in options.overrides)]
    _register_resolvers(name)
    sweeps.STARTED.clear()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors instead of printing them
    # Libraries make many lasting objects, which need no search for garbage as they load or at exit.
    gc.set_threshold(NEW_OBJECTS)
    atexit.register(gc.freeze)

    def run(config: DictConfig) -> float | None:
        return check_and_run(name, command, config)

    try:
        if options.config_path:
            sys.argv += ["--config-path", saved_config.located(options.config_path)]
        try:
            hydra.main("pkg://ood_icu.conf", "config", version_base="1.3")(run)()
        except JobFailed as error:
            _finish_sweep()
            failure = f"Not every job of the sweep finished. The first to fail said: {error}"
            raise UserError(failure) from None
        _finish_sweep()
    except EXPECTED as error:
        terminal.error(explain(error))
        sys.exit(1)
    except KeyboardInterrupt:
        terminal.error("Interrupted. The same command carries on from here.")
        sys.exit(130)


def _finish_sweep() -> None:
    if not sweeps.STARTED:  # a single run is spared the imports
        return
    from ood_icu.cli.sweep_ending import finish_sweep

    for folder, logger in sweeps.STARTED.items():
        finish_sweep(folder, folder, logger)


def explain(error: BaseException) -> str:
    """The cause and the cure, without the library's own advice."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, UserError):
            return str(cause)
        cause = cause.__cause__ or cause.__context__
    first, *_ = str(error).strip().splitlines() or [type(error).__name__]
    if isinstance(error, BrokenExecutor):  # a launcher's
        return WORKER_DIED
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Write it as key=value. {QUOTING}"
    if isinstance(error, MissingConfigException):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if (group, name) == ("hydra/sweeper", "optuna"):
            return "Optuna's sweeper is not installed. Install ood_icu's optuna extra."
        cure = f"Choose from: {', '.join(error.options)}." if error.options else "See --help."
        return f"There is no {group or 'config'} named {name}. {cure}"
    if first.startswith("Ambiguous value for argument"):
        return f"{first}. Add -m to run each value, or write a list as key=[a,b]."
    if first.startswith("Could not override"):
        key = first.split("'")[1]
        if key.startswith(OPEN_ENDED):
            return f"{key} is not in the config. If it is spelled right, add it with +{key}=VALUE."
        return str(unknown_key(key, tree()))
    if first.startswith("In '"):  # the cause of a fault in a config file is on the next line
        return " ".join(line.strip() for line in str(error).strip().splitlines()[:2])
    if isinstance(error, OSError):
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return (
                f"The disk is full ({first}). Nothing stored is damaged: free some space, or set "
                "store= and out= elsewhere, and run the same command to carry on."
            )
        return f"{first}. Check that the path exists and that you may use it."
    return first


def _register_resolvers(command: str) -> None:
    """What the YAML files cannot say for themselves."""
    resolvers: dict[str, Any] = {
        "command": lambda: command,
        "folder": lambda given, dated: str(
            Path(str(dated if given is None else given)).expanduser()
        ),
        "environments": environments,
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(f"ood_icu.{name}", resolver, replace=True)


def environments(*, _root_: DictConfig) -> str:
    """The data's environments as a sweep, quoted so that 007 or Hôpital Nord stays a name."""
    from ood_icu.data.cohort.stored import stored_cohort
    from ood_icu.protocol.environments import assign_environments
    from ood_icu.store.store import Store

    data, rule = (OmegaConf.to_object(_root_[group]) for group in ("data", "environment"))
    cohort = stored_cohort(
        Store(Path(_root_.store).expanduser()), source(data), str(_root_.task)
    ).cohort
    names = assign_environments(cohort, EnvironmentRule.of(rule), 0).names
    sweep = ",".join(QuotedString(_literal(name), Quote.single).with_quotes() for name in names)
    return _literal(_literal(sweep))  # Hydra resolves it twice more before it reaches the jobs


def _literal(text: str) -> str:
    """Escaped, so that a name holding ${...} is not resolved again."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def given(overrides: Sequence[str]) -> list[tuple[str, Any]]:
    """The keys on the command line, less Hydra's own, with their values."""
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    pairs = [(each.key_or_group.replace("/", "."), each.value()) for each in parsed]
    return [(name, value) for name, value in pairs if name.partition(".")[0] != "hydra"]


def check_overrides(command: str, config: DictConfig, overrides: Sequence[str]) -> None:
    """Refuse a key that the command would ignore, or a value that Hydra has misread."""
    pairs, entries = given(overrides), COMMANDS[command].entries()
    check_keys(command, pairs, Everywhere)
    if command == "audit" and config.summaries:
        check_keys("audit summaries=DIR", pairs, Everywhere)
    for name, value in pairs:
        is_reading = "data" in entries and name in (
            *TableOptions.entries(),
            *HorizonOptions.entries(),
            "accept",
        )
        if is_reading and name not in config.data and (command, name) != ("predict", "accept"):
            raise UserError(
                f"{name} is about your own tables, which this data is not. Use data=table."
            )
        if isinstance(value, list) and (resources.files("ood_icu.conf") / name).is_dir():
            # Hydra would quietly take the last.
            raise UserError(f"{name} takes one choice. For several, use -m {name}=a,b or a study.")
        if name in NAMES and any(isinstance(each, float) for each in as_list(value)):
            raise UserError(f"""{name} holds a decimal number. Quote it twice, as in "'1.10'".""")


def keywords(command: str, config: DictConfig) -> dict[str, Any]:
    """The command's part of the config, as the plain values that Python's callers give."""
    whole: Any = OmegaConf.to_container(config, resolve=True)
    for name in whole.keys() - _top_level(tree()):  # from a file of the user's own
        raise unknown_key(name, tree())
    # No workflow is handed these, so they are checked here.
    trainer = TrainerSettings.of(whole["trainer"])
    Everywhere.among(whole | {"trainer": trainer})
    SourceDefaults.among(whole)
    if trainer.gpu is None:  # the jobs of a multirun take the GPUs in turn
        whole["trainer"]["gpu"] = OmegaConf.select(cast(DictConfig, HydraConfig.get()), "job.num")
    return {name: whole.get(name) for name in _top_level((COMMANDS | VARIANTS)[command].entries())}


def _top_level(names: Iterable[str]) -> list[str]:
    return [*dict.fromkeys(name.partition(".")[0] for name in names)]


def required(keys: dict[str, Any], name: str, meaning: str, example: str = "DIR") -> Path:
    """Take a path out of `keys`."""
    if (value := keys.pop(name)) is None:
        raise UserError(f"Name {meaning}, as in {name}={example}.")
    return Path(str(value)).expanduser()
