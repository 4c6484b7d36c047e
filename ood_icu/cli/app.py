"""What every command shares: Hydra, short errors, and the output path last."""

import errno
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ood_icu.cli import resolvers, terminal
from ood_icu.cli.schema import check
from ood_icu.errors import Incomplete, UserError

Command = Callable[[DictConfig, Path], None]
#: Faults of the input or the machine. Anything else is a bug, and keeps its traceback.
EXPECTED = (UserError, OSError, HydraException, OmegaConfBaseException)
QUOTING = (
    """Quote a value that holds spaces, accents or signs twice, as in holdout="'Hôpital Nord'"."""
)


class Reported(Exception):
    """A job's error that has been shown already."""


@dataclass
class Job:
    """Shows each job's own error: Hydra's launchers would show only a sweep's first."""

    name: str
    command: Command

    def __call__(self, config: DictConfig) -> None:
        out = Path(HydraConfig.get().runtime.output_dir)
        try:
            check(self.name, config, HydraConfig.get().overrides.task)
            self.command(config, out)
        except EXPECTED as error:
            terminal.error(explain(error))
            if isinstance(error, Incomplete):
                terminal.say(f"The other results are in {out}")
            raise Reported(explain(error)) from None
        finally:
            with suppress(OSError):
                out.rmdir()  # Hydra makes it whether or not anything is written


def main(name: str, command: Command, description: str | None) -> None:
    resolvers.register(name, description or "")
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors instead of printing them
    job = Job(name, command)

    # Launchers pickle this function by value, and a new process registers the resolvers again.
    def run(config: DictConfig) -> None:
        job(config)

    try:
        hydra.main("pkg://ood_icu.conf", "config", version_base="1.3")(run)()
    except Reported:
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
    if isinstance(error, OSError):
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return (
                f"The disk is full ({first}). Nothing stored is damaged: free some space, or set "
                "store= and out= elsewhere, and run the same command to carry on."
            )
        return f"{first}. Check that the path exists and that you may use it."
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Write it as key=value. {QUOTING}"
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        return f"There is no {group} named {name}. Choose from: {', '.join(error.options)}."
    if first.startswith("Could not override"):
        return f"Unknown key {first.split(chr(39))[1]}. See --help for the keys."
    return first
