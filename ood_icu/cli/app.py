"""What every command shares: Hydra, short errors, and the output path last."""

import atexit
import gc
import os
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from importlib import resources
from pathlib import Path

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from ood_icu.cli import arguments, sweeps, terminal
from ood_icu.cli.explain import EXPECTED, explain
from ood_icu.commands import COMMANDS
from ood_icu.config import EnvironmentRule, Threads, source
from ood_icu.errors import Incomplete, TrainingFailed, UserError
from ood_icu.runtime.console import escape_unprintable
from ood_icu.runtime.cores import limited_to

#: A command's own work, given its config and its output folder.
Run = Callable[[DictConfig, Path], None]
#: How many new objects Python makes between two searches for garbage. Its default is 700.
NEW_OBJECTS = 20_000
HELP_FOOT = """Set any key with KEY=VALUE; `--cfg job` lists them all with their values.
Quote a name with spaces or accents twice: holdout="'Hôpital Nord'"
"""


class JobFailed(Exception):
    """One job of a sweep has failed, and has shown its error wherever it ran."""


def check_and_run(name: str, command: Run, config: DictConfig) -> float | None:
    """Run one job. A job of a sweep returns its validation AUROC, for a sweeper to maximise.

    Each job shows its own error, since Hydra's launchers would show only a sweep's first.
    """
    out = Path(HydraConfig.get().runtime.output_dir)
    is_sweep = sweeps.is_job()
    if is_sweep:  # a launcher may have started this process
        from ood_icu.runtime.background import end_with_parent

        escape_unprintable()
        end_with_parent()
    try:
        arguments.check_overrides(name, config)
        sweeps.check_direction(HydraConfig.get().sweeper)
        # The jobs of a sweep share a process, which loads each library once for all.
        workers = nullcontext() if is_sweep else _workers(name, config)
        with limited_to(Threads.among(config.trainer).threads), workers:
            command(config, out)
        arguments.save_config(name, config, out)
        return sweeps.validation_auroc(out) if is_sweep else None
    except EXPECTED as error:
        terminal.error(explain(error))
        if isinstance(error, Incomplete):
            arguments.save_config(name, config, out)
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


@contextmanager
def _workers(name: str, config: DictConfig) -> Iterator[None]:
    """Start the processes that draw a report's charts and write W&B's runs, if they are needed."""
    if name in ("audit", "study", "loho", "report") and config.shard.index is None:
        from ood_icu.drawing import converter

        converter.PROCESS.start()
    with ExitStack() as ending:
        if name in ("train", "study", "loho") and config.logger and "_target_" not in config.logger:
            from ood_icu.reporting.tracking import session

            session.PROCESS.start()
            ending.callback(session.PROCESS.stop)  # W&B completes its files as its process exits
        yield


def main(name: str, command: Run, description: str | None) -> None:
    """Run the command `name` on this process's arguments. `description` opens its help."""
    escape_unprintable()
    options = get_args_parser().parse_intermixed_args()
    if options.help:
        print(_help_text(name, description, options.config_dir))
        return
    # Hydra takes overrides only in one run, with no option such as --config-dir among them.
    flags = [word for word in sys.argv[1:] if word not in options.overrides]
    sys.argv[1:] = [*options.overrides, *flags]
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
            sys.argv += ["--config-path", arguments.saved_config_folder(options.config_path)]
        try:
            hydra.main("pkg://ood_icu.conf", "config", version_base="1.3")(run)()
        except JobFailed as error:
            sweeps.finish_started()
            failure = f"Not every job of the sweep finished. The first to fail said: {error}"
            raise UserError(failure) from None
        sweeps.finish_started()
    except EXPECTED as error:
        terminal.error(explain(error))
        sys.exit(1)
    except KeyboardInterrupt:
        terminal.error("Interrupted. The same command carries on from here.")
        sys.exit(130)


def _help_text(name: str, description: str | None, config_dir: str | None) -> str:
    """A command's `--help`, which lists the choices in the user's `config_dir` too.

    Hydra's own help takes a second, to copy its whole store for each group.
    """
    choices = defaultdict(set)
    for folder in filter(None, [str(resources.files("ood_icu.conf")), config_dir]):
        for file in Path(folder).glob("*/*.yaml"):
            choices[file.parent.name].add(file.stem)
    choices["+sweep"] = choices.pop("sweep")  # it has no default to override
    groups = (f"{group}: {', '.join(sorted(names))}" for group, names in sorted(choices.items()))
    keys = [*arguments.top_level(COMMANDS[name].entries()), "out", "store", "logger"]
    parts = (
        (description or "").strip(),
        textwrap.fill(f"Keys: {', '.join(keys)}", 100),
        "Choose one of a group with GROUP=NAME:",
        "\n".join(groups),
        HELP_FOOT,
    )
    return "\n\n".join(parts)


def _register_resolvers(command: str) -> None:
    """Let the YAML files ask for the command's name, its folder and the data's environments."""
    OmegaConf.register_new_resolver("ood_icu.command", lambda: command, replace=True)
    OmegaConf.register_new_resolver("ood_icu.folder", _output_folder, replace=True)
    OmegaConf.register_new_resolver("ood_icu.environments", environments, replace=True)


def _output_folder(out: object, dated: str) -> str:
    return str(Path(str(dated if out is None else out)).expanduser())


def environments(*, _root_: DictConfig) -> str:
    """The data's environments as a sweep, quoted so that 007 or Hôpital Nord stays a name."""
    from ood_icu.data.cohort.cohort import stored_cohort
    from ood_icu.protocol.environments import assign_environments
    from ood_icu.store.store import Store

    data, rule = (OmegaConf.to_object(_root_[group]) for group in ("data", "environment"))
    store = Store(Path(_root_.store).expanduser())
    cohort = stored_cohort(store, source(data), str(_root_.task)).cohort
    names = assign_environments(cohort, EnvironmentRule.of(rule), 0).names
    sweep = ",".join(QuotedString(_literal(name), Quote.single).with_quotes() for name in names)
    return _literal(_literal(sweep))  # Hydra resolves it twice more before it reaches the jobs


def _literal(text: str) -> str:
    """The text escaped, so that a name holding ${...} is not resolved again."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
