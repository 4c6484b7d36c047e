"""A model that is handed over: what its folder may load, and which patients it has seen."""

import re
from collections.abc import Collection, Mapping
from importlib import resources
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ood_icu.data.cohort import Cohort
from ood_icu.errors import UserError
from ood_icu.models.spec import SCIKIT_LEARN
from ood_icu.protocol.environments import Rows
from ood_icu.results import files
from ood_icu.training.model import Model

FINGERPRINTS = "fingerprints.safetensors"


def check_model(model: Model, trust: Collection[str]) -> None:
    """Refuse a model that needs any code but ood_icu's own and that of the modules in `trust`.

    A folder may come from anyone, and importing a module runs its code.
    """
    _check_class(model.spec.target, trust)
    if model.spec.target == SCIKIT_LEARN or "skops" in model.weights:
        from ood_icu.models.scikit import untrusted_types

        for name in untrusted_types(model.weights, trust):
            raise _refusal(name)


def check_source(config: Mapping[str, Any], trust: Collection[str]) -> None:
    """Refuse a source that needs other code, or that downloads from an address of its own."""
    _check_class(config["_target_"], trust)
    choices = (resources.files("ood_icu.conf") / "data").iterdir()
    known = re.findall(r"url: (\S+)", "".join(file.read_text("utf-8") for file in choices))
    if config.get("url") not in (None, *known):
        raise UserError(
            "The folder's own data comes from an address that ood_icu does not know. Name the "
            "cohort to score yourself, with data=NAME."
        )


def _check_class(target: Any, trust: Collection[str]) -> None:
    """Refuse a class's dotted path, before importing it, unless its module can be trusted."""
    if not (isinstance(target, str) and _within(target, ("ood_icu", *trust))):
        raise _refusal(str(target))
    if not _within(target, trust):
        try:
            found = resolve_name(target)
        except (ImportError, AttributeError, ValueError):
            raise UserError(f"This ood_icu has no {target[:80]}. Upgrade it.") from None
        # A dotted path can lead out again, through a name that a module imports.
        if not (isinstance(found, type) and _within(found.__module__, ["ood_icu"])):
            raise _refusal(target)


def _within(name: str, modules: Collection[str]) -> bool:
    return name.replace(":", ".").startswith(tuple(f"{module}." for module in modules))


def _refusal(name: str) -> UserError:
    module = name.replace(":", ".").rpartition(".")[0]
    return UserError(
        f"The folder asks to load {name[:80]}, which is not part of ood_icu and could run any "
        f"code. If you know and trust it, add 'trust=[{module[:80]}]'."
    )


def write_fingerprints(folder: Path, cohort: Cohort, rows: Rows) -> None:
    """Keep what recognises the patients of `rows`, without their ids.

    Another hospital may also number its patients from 1, so a stay is known by hashes of its
    patient's id with what was recorded about it. Someone who could guess all of that could test the
    guess, so the hashes are private, and lie beside the model's folder, not in it.
    """
    files.write_arrays(folder / FINGERPRINTS, {"seen": np.unique(_fingerprints(cohort)[rows])})


def trained_on(folder: Path, cohort: Cohort) -> pd.Series | None:
    """Whether the folder's model has seen each stay's patient. None if the folder cannot say.

    `cohort` must have the model's own features and hours.
    """
    if not (folder / FINGERPRINTS).exists():
        return None
    seen = np.isin(_fingerprints(cohort), files.read_arrays(folder / FINGERPRINTS)["seen"]).any(1)
    patients = cohort.stays["patient_id"]
    return patients.isin(patients[seen])


def _fingerprints(cohort: Cohort) -> NDArray[np.uint64]:
    """Two for each stay. One survives a change to its charts, and one a new name for its site."""
    stays = cohort.stays
    patient = stays[["patient_id"]].astype(str)
    for feature in cohort.static:
        patient[f"static {feature.name}"] = stays[feature.name].astype(
            str if feature.categorical else np.float32
        )
    charts = pd.DataFrame(np.nansum(cohort.hours, axis=1, dtype=float)).add_prefix("hourly ")
    views = patient.assign(site=stays["site"].astype(str)), patient.join(charts)
    return np.column_stack([pd.util.hash_pandas_object(view, index=False) for view in views])
