"""Hydra's choices, shipped as `ood_icu.conf`. The keys' defaults come from the tree of settings."""

from hydra.core.config_store import ConfigStore

from ood_icu.commands import defaults

ConfigStore.instance().store("keys", defaults())
