"""Hydra's choices, shipped as `ood_icu.conf`, and the defaults from the tree of settings."""

from typing import Any, Self

from hydra.core.config_store import ConfigNode, ConfigStore
from omegaconf import OmegaConf

from ood_icu.commands import defaults


class _Shared(ConfigNode):
    """Hydra copies a config as it loads it. It would also copy this one to list any group."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self


_KEYS = _Shared("keys.yaml", OmegaConf.create(defaults()), None, None, "ood_icu")
ConfigStore.instance().repo[_KEYS.name] = _KEYS
