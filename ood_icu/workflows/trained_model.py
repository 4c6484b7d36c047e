"""A model from `train`, loaded to score other stays. The command `predict` runs on it too."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from ood_icu.audit.decision import apply_decisions
from ood_icu.config import TrainerSettings
from ood_icu.config.keys import as_list
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.cohort.from_tables.assemble import assemble, frames_and_keys
from ood_icu.data.cohort.from_tables.table_keys import Defaults
from ood_icu.data.cohort.input_schema import InputSchema
from ood_icu.data.reading.follow_up import judging_weights, with_weights
from ood_icu.data.reading.names import column_key
from ood_icu.data.table.source import inherit
from ood_icu.errors import UserError, listing
from ood_icu.questions.findings import Findings
from ood_icu.results.old_formats import from_format_3
from ood_icu.store import files
from ood_icu.store.facts import Facts
from ood_icu.store.folder import marked, read_facts
from ood_icu.store.identity import library_versions
from ood_icu.training.dispatch import log_odds
from ood_icu.training.handover import check_model, trained_on
from ood_icu.training.model import RESTORE, Model
from ood_icu.training.preprocessing import ImputedCohort

#: A stored estimator holds these libraries' own objects, which change between their versions.
ESTIMATOR_LIBRARIES = ("scikit-learn", "skops", "scipy", "lightgbm", "xgboost", "xgboost-cpu")


def load_model(run: Path | str, trust: Sequence[str] = ()) -> "TrainedModel":
    """The model in a folder of `train`, whose `predict` scores DataFrames.

    Args:
        run: The folder. Only its `run.json` and `model/` need be there.
        trust: As for `ood-icu predict`: the modules of your own that the model may import.

    Example:
        >>> from ood_icu import load_model
        >>> from ood_icu.data.sample import sample_tables
        >>> from ood_icu.data.table.source import Tables
        >>> from ood_icu.workflows.sample import sample
        >>> from ood_icu.workflows.settings import Settings
        >>> from ood_icu.workflows.train import train
        >>> data = Tables(stays=sample("tables").path / "stays.csv", static=["age", "sofa"])
        >>> run = train(Settings(data=data, model="logistic", scenario="final"), "trained").path
        >>> risks = load_model(run).predict(sample_tables()["stays"])["corrected_score"]
    """
    run = Path(run).expanduser()
    facts, model = training_facts(run), Model.load(run / "model")
    with _reading_model(run, model, facts):
        check_model(model, as_list(trust))
        return TrainedModel(run, facts, model, _schema(model, facts["task"]))


class Scores(NamedTuple):
    """What scoring a cohort gives."""

    #: What `predict` writes as predictions.parquet.
    stays: pd.DataFrame
    #: The cohort as it was read, and with the model's own hours and features.
    cohort: Cohort
    conformed: Cohort
    #: How each row was corrected, if the model has decisions.
    corrections: pd.DataFrame | None
    why_unlabelled: str | None


@dataclass(frozen=True, repr=False)
class TrainedModel:
    """A model from `train`, with what it needs in order to read and score new stays."""

    run: Path
    #: What the folder's run.json holds.
    facts: Facts
    model: Model
    schema: InputSchema

    def predict(
        self, stays: pd.DataFrame, measurements: pd.DataFrame | None = None, **keys: Any
    ) -> pd.DataFrame:
        """A row for each stay, as `ood-icu predict` writes it. No file is written.

        Args:
            stays: A row for each stay, with its `site` and the model's static inputs.
            measurements: Wide or long, if the model reads hourly inputs.
            **keys: `unmeasured`, `trainer`, and those of `Cohort.from_frames`, where the frames
                differ from the tables that the model was trained from.
        """
        unmeasured = as_list(keys.pop("unmeasured", None))
        trainer = TrainerSettings.of(keys.pop("trainer", None))
        tables, settings = frames_and_keys(
            stays, measurements if self.schema.hourly else None, keys
        )
        settings = self.at_its_horizon(settings)
        settings, defaults = inherit(settings, Defaults(), self.schema.recipe(), tables)

        def read(task: str | None) -> Cohort:
            return Cohort.of(assemble(tables, settings, defaults, task, inherited=True))

        scores = self.score(read, unmeasured, settings.accept, trainer)
        return marked(scores.stays, scores.cohort.simulated)

    def score(
        self,
        read: Callable[[str | None], Cohort],
        unmeasured: Sequence[str],
        accept: Sequence[str],
        trainer: TrainerSettings,
    ) -> Scores:
        """Score and correct each stay. `read` gives the cohort with a task's labels, or none."""
        cohort = read(None)
        conformed = self.schema.conform(cohort, unmeasured, accept)
        with self.reading():
            raw = log_odds(self.model, ImputedCohort.of(conformed), np.arange(len(cohort)), trainer)

        # Labels are read apart, so that a stay whose outcome is unknown is scored all the same.
        labels = pd.Series([], dtype="Int8")
        labelled = why_unlabelled = None
        try:
            labelled = read(self.facts["task"])
            labels = labelled.stays.set_index("stay_id")["label"]
        except UserError as error:
            why_unlabelled = str(error)
        stays = cohort.stays[["stay_id", "site"]].assign(
            label=cohort.stays["stay_id"].map(labels).astype("Int8"),
            score=self.model.calibration.probability(raw),
            patient_id=cohort.stays["patient_id"],
        )
        seen = trained_on(self.run, conformed)
        if seen is not None:
            stays["trained_on"] = seen
        if labelled and labelled.horizon:
            stays = _with_censoring(stays, labelled.stays, labelled.horizon)

        corrections = None
        if decisions := Findings(self.facts, {}).decisions:
            region = self._regions(cohort)
            corrections = apply_decisions(
                decisions, stays["score"].to_numpy(), stays["site"], region
            )
            if region is not None:
                stays[region.name] = region
            stays["corrected_score"] = corrections["corrected_score"].to_numpy()
        return Scores(stays, cohort, conformed, corrections, why_unlabelled)

    def at_its_horizon(self, data: Any) -> Any:
        """The source or keys `data`, set to read labels by the horizon that the scores are for."""
        horizon = self.schema.keys.get("horizon")
        asked = getattr(data, "horizon", None)
        if asked not in (None, horizon):
            raise UserError(f"horizon is {asked:g}, and the model brings its own. Leave it out.")
        return replace(data, horizon=horizon) if hasattr(data, "horizon") else data

    def reading(self) -> AbstractContextManager[None]:
        """A context in which any failure is blamed on the model's folder."""
        return _reading_model(self.run, self.model, self.facts)

    def _regions(self, cohort: Cohort) -> pd.Series | None:
        within = column_key(self.facts["config"]["within"] or "")
        names = (name for name in cohort.attributes if column_key(name) == within)
        return next((cohort.stays[name] for name in names), None)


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


def _with_censoring(stays: pd.DataFrame, followed: pd.DataFrame, horizon: float) -> pd.DataFrame:
    """The stays with their weights for censoring.

    An audit leaves out the stays that trained the model, so those are weighed separately.
    """
    stays = stays.set_index("stay_id")
    known = followed.set_index("stay_id")
    known = known[known.index.isin(stays.index)]
    groups = stays.loc[known.index].groupby(list(stays.filter(["site", "trained_on"]))).ngroup()
    weight = pd.Series(judging_weights(known, horizon, groups.to_numpy()), known.index)
    return with_weights(stays, weight.reindex(stays.index).to_numpy(), horizon).reset_index()


def _schema(model: Model, task: str) -> InputSchema:
    if model.recipe:
        return InputSchema.from_json(model.recipe)
    scaler = model.scaler  # a model with no schema of its own still has what this needed
    known: dict[str, Any] = {"levels": scaler.vocabulary, "unmeasured": scaler.unmeasured}
    return InputSchema(scaler.hours, scaler.hourly, scaler.static, task, **known)


def training_facts(run: Path) -> Facts:
    """The facts of a folder of `train`. Only its `run.json` and `model/` need be there."""
    facts = read_facts(Path(run))
    command = facts["command"]
    if command != "train":
        raise UserError(
            f"{run} comes from {command}, which keeps no model. Give a folder of train."
        )
    with files.reading(Path(run) / "run.json", RESTORE):
        facts = cast(Facts, from_format_3(facts, {}).facts)
        return facts | {"task": str(facts["task"]), "simulated": bool(facts["simulated"])}
