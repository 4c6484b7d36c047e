"""What every command shares: Hydra, short errors, and the output path last."""

import errno
import os
import sys
import textwrap
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ood_icu.cli import resolvers, sweeps, terminal
from ood_icu.cli.commands import COMMANDS, EVERYWHERE
from ood_icu.cli.schema import check, unknown_key
from ood_icu.errors import Incomplete, UserError

Command = Callable[[DictConfig, Path], None]
#: Faults of the input or the machine. Anything else is a bug, and keeps its traceback.
EXPECTED = (UserError, OSError, HydraException, OmegaConfBaseException)
#: Groups whose keys are those of a class of the user's choice.
OPEN_ENDED = ("tune.", "bands.", "callbacks.", "model.", "optimizer.", "scheduler.", "loss.")
QUOTING = (
    """Quote a value that holds spaces, accents or signs twice, as in holdout="'Hôpital Nord'"."""
)


class JobFailed(Exception):
    """One job of a sweep has failed, and has shown its error wherever it ran."""


def check_and_run(name: str, command: Command, config: DictConfig) -> None:
    """Shows each job's own error: Hydra's launchers would show only a sweep's first."""
    out = Path(HydraConfig.get().runtime.output_dir)
    try:
        check(name, config, HydraConfig.get().overrides.task)
        command(config, out)
    except EXPECTED as error:
        terminal.error(explain(error))
        if isinstance(error, Incomplete):
            terminal.say(f"The other results are in {out}")
        if HydraConfig.get().mode is not RunMode.MULTIRUN:
            sys.exit(1)
        raise JobFailed(explain(error)) from None  # exiting would end the whole sweep
    finally:
        with suppress(OSError):
            out.rmdir()  # Hydra makes it whether or not anything is written
            if config.out is None:
                out.parent.rmdir()


def main(name: str, command: Command, description: str | None) -> None:
    keys = ", ".join(dict.fromkeys([*COMMANDS[name].keys, *EVERYWHERE[:3]]))
    resolvers.register(name, f"{description}\n{textwrap.fill(f'Keys: {keys}', 100)}\n")
    sweeps.STARTED.clear()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors instead of printing them

    def run(config: DictConfig) -> None:
        check_and_run(name, command, config)

    try:
        hydra.main("pkg://ood_icu.conf", "config", version_base="1.3")(run)()
        for folder in sweeps.STARTED:
            sweeps.show_jobs(folder)
    except JobFailed as error:
        for folder in sweeps.STARTED:
            sweeps.show_jobs(folder)
        terminal.error(f"Not every job of the sweep finished. The first to fail said: {error}")
        sys.exit(1)
    except EXPECTED as error:
        terminal.error(explain(error))
        sys.exit(1)
    except KeyboardInterrupt:
        terminal.error("Interrupted. The same command carries on from here.")
        sys.exit(130)


def explain(error: BaseException) -> str:
    """The cause and the cure, without the library's own advice."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, UserError):
            return str(cause)
        cause = cause.__cause__ or cause.__context__
    first, *_ = str(error).strip().splitlines() or [type(error).__name__]
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Write it as key=value. {QUOTING}"
    if isinstance(error, MissingConfigException):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        cure = f"Choose from: {', '.join(error.options)}." if error.options else "See --help."
        return f"There is no {group or 'config'} named {name}. {cure}"
    if first.startswith("Ambiguous value for argument"):
        return f"{first}. Add -m to run each value, or write a list as key=[a,b]."
    if first.startswith("Could not override"):
        key = first.split("'")[1]
        if key.startswith(OPEN_ENDED):
            return f"{key} is not in the config. If it is spelled right, add it with +{key}=VALUE."
        return unknown_key(key)
    if isinstance(error, OSError):
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return (
                f"The disk is full ({first}). Nothing stored is damaged: free some space, or set "
                "store= and out= elsewhere, and run the same command to carry on."
            )
        return f"{first}. Check that the path exists and that you may use it."
    return first
