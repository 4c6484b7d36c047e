"""Hydra's choices, shipped as `ood_icu.conf`, and the defaults from the tree of settings."""

from hydra.core.config_store import ConfigStore

from ood_icu.commands import defaults

ConfigStore.instance().store("keys", defaults(), provider="ood_icu")
