"""The Hydra configuration tree, shipped as `ood_icu.conf`."""
