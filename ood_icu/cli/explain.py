"""A library's error as a short message that names the cause and the cure."""

import errno
from concurrent.futures import BrokenExecutor

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from ood_icu.commands import tree
from ood_icu.config.keys import unknown_key
from ood_icu.errors import WORKER_DIED, UserError

#: Faults of the input or the machine. Anything else is a bug, and keeps its traceback.
EXPECTED = (UserError, OSError, HydraException, OmegaConfBaseException, BrokenExecutor)
#: Groups whose keys are those of a class of the user's choice.
OPEN_ENDED = ("tune.", "bands.", "callbacks.", "model.", "optimizer.", "scheduler.", "loss.")
QUOTING = (
    """Quote a value that holds spaces, accents or signs twice, as in holdout="'Hôpital Nord'"."""
)


def explain(error: BaseException) -> str:
    """The cause and the cure of one of the `EXPECTED` errors, without the library's own advice."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, UserError):
            return str(cause)
        cause = cause.__cause__ or cause.__context__
    lines = [line.strip() for line in str(error).strip().splitlines()] or [type(error).__name__]
    if isinstance(error, BrokenExecutor):
        return WORKER_DIED
    if isinstance(error, MissingConfigException):
        return _missing_choice(error)
    if isinstance(error, OverrideParseException):
        return f"Cannot read {error.override}. Write it as key=value. {QUOTING}"
    if not isinstance(error, OSError):
        return _config_fault(lines)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk is full ({lines[0]}). Nothing stored is damaged: free some space, or set "
            "store= and out= elsewhere, and run the same command to carry on."
        )
    return f"{lines[0]}. Check that the path exists and that you may use it."


def _missing_choice(error: MissingConfigException) -> str:
    group, _, name = str(error.missing_cfg_file).rpartition("/")
    if (group, name) == ("hydra/sweeper", "optuna"):
        return "Optuna's sweeper is not installed. Install ood_icu's optuna extra."
    cure = f"Choose from: {', '.join(error.options)}." if error.options else "See --help."
    return f"There is no {group or 'config'} named {name}. {cure}"


def _config_fault(lines: list[str]) -> str:
    """The gist of a message from Hydra or OmegaConf."""
    first = lines[0]
    if first.startswith("Ambiguous value for argument"):
        return f"{first}. Add -m to run each value, or write a list as key=[a,b]."
    if first.startswith("Could not override"):
        key = first.split("'")[1]
        if key.startswith(OPEN_ENDED):
            return f"{key} is not in the config. If it is spelled right, add it with +{key}=VALUE."
        return str(unknown_key(key, tree()))
    if first.startswith("In '"):  # the cause of a fault in a config file is on the next line
        return " ".join(lines[:2])
    return first
