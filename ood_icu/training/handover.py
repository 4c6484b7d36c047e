"""A model that is handed over: what its folder may load, and which patients it has seen."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from importlib import resources
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import bdtrc

from ood_icu.config.model import SCIKIT_LEARN
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.features import Feature
from ood_icu.data.reading.patients import without_sites
from ood_icu.errors import UserError
from ood_icu.protocol.environments import Rows
from ood_icu.store import files
from ood_icu.training.model import Model

FINGERPRINTS = "fingerprints.safetensors"
#: The two fingerprints of a stay that include its patient's id.
BY_ID = ["id_and_site", "id_and_charts"]
#: The p-value under which matches of inputs alone are taken for training stays.
BEYOND_CHANCE = 1e-4


def check_model(model: Model, trust: Collection[str]) -> None:
    """Refuse a model that needs any code but ood_icu's own and that of the modules in `trust`.

    A folder may come from anyone, and importing a module runs its code.
    """
    _check_class(model.spec.target, trust)
    if model.spec.target == SCIKIT_LEARN or "skops" in model.weights:
        from ood_icu.models.scikit_storage import untrusted_types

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
            resolved = resolve_name(target)
        except (ImportError, AttributeError, ValueError):
            raise UserError(f"This ood_icu has no {target[:80]}. Upgrade it.") from None
        # A dotted path can lead out again, through a name that a module imports.
        if not (isinstance(resolved, type) and _within(resolved.__module__, ["ood_icu"])):
            raise _refusal(target)


def _within(name: str, modules: Collection[str]) -> bool:
    """Whether a dotted name lies inside one of these modules."""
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
    stays = np.unique(_fingerprints(cohort).to_numpy()[rows], axis=0)
    arrays = {"seen": stays[:, :2], "stays": stays}
    arrays["by_feature"] = np.unique(_feature_fingerprints(cohort)[rows], axis=0)
    files.write_arrays(folder / FINGERPRINTS, arrays)


def trained_on(folder: Path, cohort: Cohort) -> pd.Series | None:
    """Whether the folder's model has seen each stay's patient. None if the folder cannot say.

    `cohort` must have the model's own features and hours.
    """
    if not (folder / FINGERPRINTS).exists():
        return None
    stored = files.read_arrays(folder / FINGERPRINTS)
    current = _fingerprints(cohort)
    seen = np.asarray(np.isin(current[BY_ID], stored["seen"]).any(1))
    is_measured = cohort.stays[[feature.name for feature in cohort.static]].notna().any().to_numpy()
    if "by_feature" in stored and not is_measured.all():
        seen |= _known_by_some_features(stored["by_feature"], cohort, is_measured)
    if "stays" in stored:
        # Training stays that no id has matched may be here under other ids.
        training = pd.DataFrame(stored["stays"], columns=current.columns)
        unmatched = training[~np.isin(training[BY_ID], current[BY_ID]).any(1)]
        at_renamed_sites = unmatched[~unmatched["site"].isin(current["site"])]
        for site, stays in current[~seen].groupby("site"):
            is_known = (training["site"] == site).any()
            candidates = unmatched[unmatched["site"] == site] if is_known else at_renamed_sites
            seen[stays.index] = _same_inputs(stays["inputs"], candidates["inputs"], is_known)
    else:
        # An earlier release knew a stay by its id alone. It read a patient's id under no other
        # name, and never as one site's own.
        for ids in without_sites(cohort.stays["patient_id"]), cohort.stays["stay_id"]:
            with_old_ids = replace(cohort, stays=cohort.stays.assign(patient_id=ids))
            seen |= np.isin(_fingerprints(with_old_ids)[BY_ID], stored["seen"]).any(1)
    patients = cohort.stays["patient_id"]
    codes = pd.Series(patients.factorize()[0], patients.index, name=patients.name)
    return codes.isin(codes[seen])


def _known_by_some_features(stored: NDArray, cohort: Cohort, is_measured: NDArray) -> NDArray:
    """Which stays have a training stay's id, and its values of the measured static features."""

    def joined(hashes: NDArray) -> NDArray:
        by_id, by_feature = hashes[:, : len(BY_ID)], hashes[:, len(BY_ID) :]
        return by_id + by_feature[:, is_measured].sum(axis=1, keepdims=True)

    return np.isin(joined(_feature_fingerprints(cohort)), joined(stored)).sum(axis=1) > 0


def _feature_fingerprints(cohort: Cohort) -> NDArray[np.uint64]:
    """For each stay: the hashes `BY_ID` with no static feature, then its id with each one."""
    by_id = _fingerprints(replace(cohort, static=()))[BY_ID]
    by_feature = [_hash_rows(_with_static(cohort, [feature])) for feature in cohort.static]
    return np.column_stack([by_id, *by_feature])


def _with_static(cohort: Cohort, features: Iterable[Feature]) -> pd.DataFrame:
    """Each stay's patient, with these static features."""
    patient = cohort.stays[["patient_id"]].astype(str)
    for feature in features:
        kind = str if feature.categorical else np.float32
        patient[f"static {feature.name}"] = cohort.stays[feature.name].astype(kind)
    return patient


def _same_inputs(new: pd.Series, old: pd.Series, is_same_site: bool) -> NDArray[np.bool_]:
    """Which of a site's stays are training stays under other ids, as in a re-sorted table.

    Strangers can have the same inputs. So matches count only if there are more than chance gives,
    or if every training stay is matched. The chance is Good and Turing's estimate: the share of
    training stays that match another.
    """
    matched = new.isin(old).to_numpy()
    if not matched.any():
        return matched
    chance = old.duplicated(keep=False).mean()
    if not is_same_site:  # its case mix may favour the commoner inputs
        chance = 1 - (1 - chance) ** 2
    elif Counter(old) <= Counter(new):
        return matched
    return matched & (bdtrc(matched.sum() - 1, len(new), chance) < BEYOND_CHANCE)


def _fingerprints(cohort: Cohort) -> pd.DataFrame:
    """Each stay's hashes. Of the two `BY_ID`, one outlasts changed charts, one a renamed site."""
    patient = _with_static(cohort, cohort.static)
    site = cohort.stays[["site"]].astype(str)
    charts = pd.DataFrame(np.nansum(cohort.hours, axis=1, dtype=float)).add_prefix("hourly ")
    charted = patient.join(charts)
    hashes = {
        "id_and_site": _hash_rows(patient.join(site)),
        "id_and_charts": _hash_rows(charted),
        "inputs": _hash_rows(charted.drop(columns="patient_id")),
        "site": _hash_rows(site),
    }
    return pd.DataFrame(hashes)


def _hash_rows(table: pd.DataFrame) -> pd.Series:
    return pd.util.hash_pandas_object(table, index=False)
