"""Starting W&B so that it says nothing, and records nothing about the machine or its user."""

import os
from types import ModuleType
from typing import Any, Literal

from ood_icu.config.keys import Keys, key
from ood_icu.errors import UserError

#: How long to wait for a server before giving up on it, in seconds.
PATIENCE = 60
_DISCREET = {
    "silent": True,
    "console": "off",
    "host": "",
    "disable_git": True,
    "save_code": False,
    "sagemaker_disable": True,
    "symlink": False,
    "x_save_requirements": False,
    # Besides describing the machine, these three ask the cloud's metadata address about it.
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
}


class WandbSettings(Keys, group="logger"):
    """The keys of `logger=wandb`, whose file explains them."""

    mode: Literal["offline", "online"] = key("offline")
    project: str = key("ood_icu")
    entity: str | None = key()
    group: str | None = key()

    def check(self) -> None:
        if not 0 < len(self.project) <= 128 or set(self.project) & set("/\\#?%:"):
            raise UserError(
                f"logger.project is {self.project!r}. W&B takes 1 to 128 characters, with none of "
                "/ \\ # ? % :"
            )


def load_wandb() -> ModuleType:
    """W&B, imported only now: it takes half a second, and reads these variables as it loads."""
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    # Unless this is set, W&B asks Kubernetes for the name of the container's image.
    os.environ.setdefault("WANDB_DOCKER", "")
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb


def run_settings(mode: str) -> Any:
    waits = {"init_timeout": PATIENCE, "finish_timeout": PATIENCE, "finish_timeout_raises": True}
    return load_wandb().Settings(mode=mode, **_DISCREET, **waits)


def require_key(otherwise: str = "") -> None:
    """Raise unless this machine has an API key. Neither the user nor the server is asked."""
    wandb = load_wandb()
    try:
        # Inside a notebook's own run, `login` only warns.
        has_key = wandb.run is not None or wandb.login(prompt=False, verify=False)
    except wandb.Error as error:
        raise UserError(f"W&B cannot use its API key: {error}") from None
    if not has_key:
        raise UserError(
            f"W&B has no API key. Run `wandb login` or set WANDB_API_KEY{otherwise}. If you have, "
            "check that WANDB_MODE does not keep W&B offline."
        )
