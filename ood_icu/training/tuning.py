"""The candidates of a job: one for each combination of its `tune.*` values and its strengths."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

from ood_icu.errors import UserError
from ood_icu.training.job import Job
from ood_icu.training.objectives.algorithm import ERM_TARGET

MOST_CANDIDATES = 1000
OPTIMISATION = ("optimizer", "scheduler", "loss")


def candidates(job: Job) -> list[Job]:
    grid = dict(_flattened(job.tune))
    strengths = grid.pop("strength", None)
    if strengths and job.algorithm.target == ERM_TARGET:
        raise UserError("tune.strength is an algorithm's setting, and ERM has none. Leave it out.")
    strengths = strengths or job.algorithm.strengths
    if (count := len(strengths) * prod(map(len, grid.values()))) > MOST_CANDIDATES:
        raise UserError(f"tune.* gives {count:,} combinations; the limit is {MOST_CANDIDATES:,}.")
    found = []
    for strength, *values in product(strengths, *grid.values()):
        chosen = dict(zip(grid, values, strict=True))
        tuned = " ".join(f"{key}={value}" for key, value in chosen.items()) or None
        label = replace(job.label, strength=float(strength), tuned=tuned)
        candidate = replace(job, strength=float(strength), tune={}, label=label)
        for key, value in chosen.items():
            candidate = _with_setting(candidate, key, value)
        found.append(candidate)
    return found


def _flattened(tune: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Sequence[Any]]]:
    for name, values in tune.items():
        if isinstance(values, Mapping):
            yield from _flattened(values, f"{prefix}{name}.")
        elif isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise UserError(
                f"tune.{prefix}{name} is {values}. List the values to try, as in [1,2]."
            )
        else:
            yield f"{prefix}{name}".removeprefix("model."), list(values)


def _with_setting(job: Job, key: str, value: Any) -> Job:
    """A key is one of `model.*`, or of `optimizer.*`, `scheduler.*` or `loss.*` spelled in full."""
    model, (group, _, rest) = job.model, key.partition(".")
    if key == "masks" or (model.is_network and key in ("learning_rate", "batch_size")):
        return replace(job, model=replace(model, **{key: value}))
    if model.is_network and group in OPTIMISATION and rest:
        if not isinstance(config := getattr(job.optimisation, group), Mapping):
            raise UserError(f"tune.{key} needs the {group} as a config, not as an object.")
        changed: dict[str, Any] = {group: _nested(config, rest, value)}
        return replace(job, optimisation=replace(job.optimisation, **changed))
    if key in model.options.get("parameters", ()):  # as LightGBM's are
        key = f"parameters.{key}"
    return replace(job, model=replace(model, options=_nested(model.options, key, value)))


def _nested(config: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    name, _, rest = key.partition(".")
    return {**config, name: _nested(config.get(name, {}), rest, value) if rest else value}
