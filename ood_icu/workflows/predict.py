"""Score a cohort with a model from `train`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ood_icu.audit.applying import apply_decisions, tally
from ood_icu.config import PredictOptions, SourceDefaults, StoreOptions, TrainerSettings
from ood_icu.data.cohort import Cohort, Source, source_config
from ood_icu.data.follow_up import judging_weights, with_weights
from ood_icu.data.input_schema import InputSchema
from ood_icu.data.input_shift import shifted_inputs
from ood_icu.data.parsing.names import column_key
from ood_icu.errors import UserError, listing
from ood_icu.keys import key
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.reporting.findings import Findings
from ood_icu.reporting.shift_sentences import of_input_shift
from ood_icu.results import files
from ood_icu.results.folder import Section, read_facts
from ood_icu.results.format_3 import from_format_3
from ood_icu.results.identity import digest, library_versions
from ood_icu.results.result import Result
from ood_icu.results.store import Store
from ood_icu.study.cohort_tables import describe_cohort
from ood_icu.training.fitting import log_odds
from ood_icu.training.handover import check_model, check_source, trained_on
from ood_icu.training.imputed import ImputedCohort
from ood_icu.training.model import RESTORE, Model

#: A stored estimator holds these libraries' own objects, which change between their versions.
ESTIMATOR_LIBRARIES = ("scikit-learn", "skops", "scipy", "lightgbm", "xgboost", "xgboost-cpu")


class _Options(PredictOptions, StoreOptions, SourceDefaults):
    trainer: TrainerSettings = key()


def predict(run: Path | str, data: Source, out: Path | str, **keys: Any) -> Result:
    """Score every stay of a cohort, and write `predictions.parquet` and `input_shift.csv`.

    Args:
        run: A folder of `train`.
        data: The source of the cohort. A stay needs no label.
        out: The folder to write.
        **keys: `unmeasured`, `accept`, `trust`, `privacy`, `trainer` and `store`.

    Example:
        >>> from ood_icu.workflows.train import train
        >>> from ood_icu.data.synthetic import Synthetic
        >>> from ood_icu.workflows.settings import Settings
        >>> settings = Settings(data=Synthetic(sites=4, stays=800), model="logistic")
        >>> trained = train(settings, "trained").path
        >>> result = predict(trained, Synthetic(sites=4, stays=400, seed=1), "scored")
    """
    options = _Options.of(keys)
    run, cohorts, unmeasured = Path(run), Store(options.store), options.unmeasured
    trained, model = _training_facts(run), Model.load(run / "model")
    task = trained["task"]
    with _reading_model(run, model, trained):
        check_model(model, options.trust)
        schema = _schema(model, task)
    data = schema.reading(_at_the_models_horizon(data, schema))
    cohort, _, inputs = cohorts.cohort(data, None)
    conformed = schema.conform(cohort, unmeasured, options.accept)
    imputed, rows = ImputedCohort.of(conformed), np.arange(len(cohort))
    with _reading_model(run, model, trained):
        raw = log_odds(model, imputed, rows, options.trainer)
        shift = _input_shift(schema, conformed, options.privacy.policy)

    # Labels are read apart, so that a stay whose outcome is unknown is scored all the same.
    labels, labelled, why_unlabelled = pd.Series([], dtype="Int8"), None, None
    try:
        labelled = cohorts.cohort(data, task).cohort
        labels = labelled.stays.set_index("stay_id")["label"]
    except UserError as error:
        why_unlabelled = str(error)
    stays = cohort.stays[["stay_id", "site"]].assign(
        label=cohort.stays["stay_id"].map(labels).astype("Int8"),
        score=model.calibration.probability(raw),
        patient_id=cohort.stays["patient_id"],
    )
    if (seen := trained_on(run, conformed)) is not None:
        stays["trained_on"] = seen
    if labelled and labelled.horizon:
        stays = _with_censoring(stays, labelled.stays, labelled.horizon)

    found = None
    if decisions := Findings(trained, {}).decisions:
        within = column_key(trained["config"]["within"] or "")
        region = next((cohort.stays[n] for n in cohort.attributes if column_key(n) == within), None)
        found = apply_decisions(decisions, stays["score"].to_numpy(), stays["site"], region)
        stays = stays.assign(**{} if region is None else {str(region.name): region})
        stays["corrected_score"] = found["corrected_score"].to_numpy()

    identity = digest(dict(model.weights), model.scaler, model.calibration)
    config = {"data": source_config(data), "unmeasured": list(unmeasured), "model": identity}
    result = Result.of("predict", config, inputs).add(
        describe_cohort(cohort),
        shift,
        hours=schema.hours,
        task=task,
        outcome=trained.get("outcome"),
        # The reader's own message may quote a cell, so it is shown and not saved.
        unlabelled=why_unlabelled and "The cohort's labels could not be read.",
        trained_on=None if seen is None else int(seen.sum()),
        outdated_corrections=trained.get("outdated_corrections"),
        trained_on_simulated=trained["simulated"],
    )
    small = options.privacy.policy.small_groups(stays["patient_id"], stays["site"])
    result = result.shareable(small)
    result = result.with_predictions(predictions=stays).save(out).add(unlabelled=why_unlabelled)
    return result if found is None else result.add(corrected=tally(found))


@contextmanager
def _reading_model(run: Path, model: Model, trained: Mapping[str, Any]) -> Iterator[None]:
    """Blame a failure on the model's folder, or on a library that has changed since then."""
    with files.reading(run / "model", RESTORE):
        try:
            yield
        except UserError:
            raise
        except Exception:
            stored, installed = trained["versions"], library_versions()
            libraries = [
                name for name in ESTIMATOR_LIBRARIES if name in stored and name in installed
            ]
            changed = [name for name in libraries if stored[name] != installed[name]]
            if not (changed and "skops" in model.weights):
                raise
            needed = " ".join(f"{name}=={stored[name]}" for name in changed)
            have = listing(f"{name} {installed[name]}" for name in changed)
            raise UserError(
                f"The model in {run} does not load with {have}. Install what it was stored with "
                f"(pip install {needed}), or train it again."
            ) from None


def _at_the_models_horizon(data: Any, schema: InputSchema) -> Source:
    """Its scores are the risk by then, and so must the labels be."""
    own, given = schema.keys.get("horizon"), getattr(data, "horizon", None)
    if given not in (None, own):
        raise UserError(f"horizon is {given:g}, and the model brings its own. Leave it out.")
    return replace(data, horizon=own) if hasattr(data, "horizon") else data


def _with_censoring(stays: pd.DataFrame, followed: pd.DataFrame, horizon: float) -> pd.DataFrame:
    """An audit leaves out the stays that trained the model, so those are weighed apart."""
    stays = stays.set_index("stay_id")
    known = followed.set_index("stay_id")
    known = known[known.index.isin(stays.index)]
    groups = stays.loc[known.index].groupby(list(stays.filter(["site", "trained_on"]))).ngroup()
    weight = pd.Series(judging_weights(known, horizon, groups.to_numpy()), known.index)
    return with_weights(stays, weight.reindex(stays.index).to_numpy(), horizon).reset_index()


def _input_shift(schema: InputSchema, cohort: Cohort, policy: DisclosureControl) -> Section:
    table = shifted_inputs(schema.profile, cohort, policy)
    names = [f.name for f in schema.hourly + schema.static if f.name not in schema.unmeasured]
    unchecked = [name for name in names if name not in schema.profile]
    said = of_input_shift(table, unchecked, len(names))
    return Section({"input_shift": said}, {"input_shift": table})


def _schema(model: Model, task: str) -> InputSchema:
    if model.recipe:
        return InputSchema.from_json(model.recipe)
    scaler = model.scaler  # a model with no schema of its own still has what this needed
    known: dict[str, Any] = {"levels": scaler.vocabulary, "unmeasured": scaler.unmeasured}
    return InputSchema(scaler.hours, scaler.hourly, scaler.static, task, **known)


def training_source(run: Path, trust: Sequence[str] = ()) -> dict[str, Any]:
    """The config of the source that a folder's model was trained from."""
    facts = _training_facts(run)
    with files.reading(run / "run.json", RESTORE):
        check_source(facts["config"]["data"], trust)
    return facts["config"]["data"]


def _training_facts(run: Path) -> dict[str, Any]:
    """The facts of a folder of `train`. Only its `run.json` and `model/` need be there."""
    facts = read_facts(Path(run))
    if (command := facts["command"]) != "train":
        raise UserError(
            f"{run} comes from {command}, which keeps no model. Give a folder of train."
        )
    with files.reading(Path(run) / "run.json", RESTORE):
        facts = dict(from_format_3(facts, {}).facts)
        return facts | {"task": str(facts["task"]), "simulated": bool(facts["simulated"])}
