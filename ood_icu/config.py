"""The tree of settings. Each key is declared here once, with its type, default and meaning.

The command line and Python fill the same classes, so they take the same keys and give the same
errors. `commands.py` says which classes make up each command's part of the tree. A question's own
keys are in its folder, and a source's in its dataclass.
"""

import codecs
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from ood_icu.errors import UserError, import_target, listing
from ood_icu.keys import Keys, as_list, chosen, fill, key
from ood_icu.models.spec import ModelSpec
from ood_icu.questions.alerts import AlertOptions
from ood_icu.training.objectives.algorithm import Algorithm

MOST_SEED = 2**31 - 1


# Reading tables


class Scale(StrEnum):
    """What a score is. Points are any numbers that only rank."""

    probability = "probability"
    percent = "percent"
    logit = "logit"
    points = "points"


def spellings(values: list[Any]) -> set[str]:
    """Values from the config, in the form in which they are compared with a table's text."""
    whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in values)
    return {str(value).strip().lower() for value in whole}


def _codec(encoding: str | None) -> str:
    try:
        "".encode(encoding or "utf-8")
        return codecs.lookup(encoding or "utf-8").name
    except (LookupError, TypeError):
        raise UserError(
            f"encoding is {encoding!r}. Name one such as utf-8, cp1252 or utf-16."
        ) from None


class PatientIds(StrEnum):
    """What the ids of patients mean."""

    shared = "shared"  # one id is one patient at any site
    per_site = "per_site"  # each site numbers its own
    none = "none"  # there are none: every row is another patient


class TableOptions(Keys):
    """What a table cannot say about itself."""

    encoding: str = key(None, "Of a file's text; null is UTF-8, or what the file says", read=_codec)
    missing: list[Any] = key([], 'Values that mean "not known", such as [-1]')
    event: list[Any] = key([], "The values of a label that count as 1, such as [EXPIRED]")
    non_event: list[Any] = key([], "The values of a label that count as 0")
    time_format: str | None = key(None, "Of dates that are not ISO 8601, such as '%d/%m/%Y'")
    patient_ids: PatientIds | None = key(
        None, "Whether ids are shared by all sites, per_site, or none; null goes by the data"
    )
    max_dropped: float = key(
        0.5, "A run stops if a larger share of rows has no site, outcome or values", ge=0, le=1
    )

    def check(self) -> None:
        if both := spellings(self.event) & spellings(self.non_event):
            raise UserError(f"event and non_event both list {listing(both)}. Keep it in one.")


class ParseOptions(TableOptions):
    scale: Scale | None = key(None, "Of the scores: probability, percent, logit or points")


class Columns(Keys, group="columns"):
    site: str | None = key("site", "The column of sites; null takes all rows for one site's")
    label: str = key("label", "The column of outcomes")
    score: Any = key("score", "The column of scores, or a list: the one judged, then its rivals")
    patient: str | None = key(None, "The column of ids, if a patient can have several rows")
    time: str | None = key(None, "A column of dates, to look for drift")

    def check(self) -> None:
        if not self.scores:
            raise UserError("columns.score is empty. Name the column of scores.")

    @property
    def scores(self) -> list[str]:
        return [str(name) for name in as_list(self.score)]


class PredictionOptions(ParseOptions):
    predictions: Path | None = key(None, "A table with a row for each stay")
    columns: Columns = key()
    site_table: Path | None = key(None, "A table of ids and sites, for predictions with no site")


# Judging sites


class Measure(StrEnum):
    """Algorithm 1's performance measure P."""

    auroc = "auroc"
    auprc = "auprc"
    brier = "brier"

    @property
    def sign(self) -> int:
        """1 where higher is better, -1 where lower is."""
        return -1 if self is Measure.brier else 1


class Selection(StrEnum):
    """Which of a held-out environment's stays rank it."""

    independent = "independent"  # its train and validation stays, which no scenario is tested on
    paper = "paper"  # its test stays


class IntervalMethod(StrEnum):
    small_sample = "small_sample"  # closed forms that keep their coverage with a few events
    percentile = "percentile"  # the paper's bootstrap


class Privacy(Keys, group="privacy"):
    min_stays: int = key(10, "A site or group of fewer patients shows no count and no figure", ge=1)


class Intervals(Keys, group="intervals"):
    method: IntervalMethod = key("small_sample", "How 95% intervals are made")
    # Below 50, a 2.5% tail holds a draw or none.
    draws: int = key(500, "The resamples of the percentile bootstrap", ge=50, le=100_000)

    @property
    def bootstrap_draws(self) -> int | None:
        """How many resamples to take, or None for the closed forms."""
        return self.draws if self.method == IntervalMethod.percentile else None


class Tolerance(Keys, group="tolerance"):
    auroc: float = key(0.05, "A smaller drop from the typical AUROC is never flagged", ge=0, lt=0.5)
    odds: float = key(1.25, "A smaller factor on the odds or slope is never flagged", ge=1, le=100)
    min_auroc: float = key(0.6, "A model with a lower AUROC is not fit for use", ge=0.5, lt=1)


class RankingRule(Keys, group="ranking"):
    measure: Measure = key("auroc", "Algorithm 1's P")
    threshold: float = key(0.2, "Its T: the share of sites that are candidates", gt=0, lt=1)

    def candidates(self, environments: int) -> int:
        """How many of that many ranked environments are candidates."""
        return min(environments, max(1, round(self.threshold * environments)))


class OutcomeOptions(Keys):
    outcome: str | None = key(None, "The outcome in words, for the page; null takes the task's")


class PrivacyOptions(Keys):
    privacy: Privacy = key()


class ToleranceOptions(Keys):
    tolerance: Tolerance = key()


class SummaryOptions(OutcomeOptions, PrivacyOptions):
    """What shapes a site's own figures."""

    intervals: Intervals = key()
    within: str | None = key(None, "A column or site attribute that nests sites in regions")


class AuditOptions(ToleranceOptions, SummaryOptions):
    """Those, and how sites are then judged and ranked."""

    selection: Selection = key("independent", "Which of a held-out site's stays rank it")
    ranking: RankingRule = key()


class ReferenceOptions(Keys):
    reference: list[str] = key([], "Sites to compare the others with, which are not judged")


class SummariesOptions(Keys):
    summaries: Path | None = key(None, "In place of predictions, a folder of what summarise wrote")


# Cohorts


def source(value: Any) -> Any:
    """A source, from the config that names its dataclass."""
    if hasattr(value, "files"):
        return value
    if not isinstance(value, Mapping):
        raise UserError(
            f"data is {value!r}. Give a source, such as Synthetic() or Tables(root=DIR)."
        )
    keys = dict(value)
    kind = import_target(target := keys.pop("_target_", ""), "data._target_")
    if not (isinstance(kind, type) and is_dataclass(kind) and hasattr(kind, "files")):
        raise UserError(f"data._target_ is {target}, which is not a source's dataclass.")
    return fill(kind, keys, "data.")


class SourceOptions(Keys):
    data: Any = key("synthetic", "The source of the cohort", source, choice=True)


class SourceDefaults(TableOptions):
    """Keys that the files of `conf/data` pass on to their sources."""

    accept: list[str] = key([], "Features whose odd-looking values are right")
    paper: bool = key(False, "Whether a source applies the paper's own cohort rules")
    experiment: Any = key(None, "A set of keys, chosen together", choice=True)


class TaskOptions(Keys):
    task: str = key("mortality", "The label: long_stay, or any other that the source has")


class StoreOptions(Keys):
    store: Path = key("outputs/store", "Where cohorts and models are kept between commands")


# Splits and scenarios


class Scenario(StrEnum):
    erm = "erm"
    ermid = "ermid"
    merged = "merged"
    finetune = "finetune"
    recalibrate = "recalibrate"
    final = "final"

    @property
    def adapts_erm(self) -> bool:
        return self in (Scenario.finetune, Scenario.recalibrate)


class Sampling(StrEnum):
    imbalanced = "imbalanced"
    resampled = "resampled"


class EnvironmentRule(Keys, group="environment"):
    by: str = key("site", "site, a site attribute such as region, age or age_gender")
    min_stays: int = key(50, "An environment of fewer stays is left out")


class Parts(Keys, group="split"):
    seed: int = key(0, "Of the 70/10/20 division of stays within each environment")


class SplitChoice(Parts):
    file: Path | None = key(None, "A split.yaml")
    test: list[str] = key([], "The environments to test on")
    val: list[str] = key([], "The environments to stop training on")


class SplitOptions(Keys):
    holdout: str | None = key(None, "One environment to test on. All the others train")
    split: SplitChoice = key()

    def check(self) -> None:
        listed = bool(self.split.test or self.split.val)
        if (self.holdout is not None) + (self.split.file is not None) + listed > 1:
            raise UserError("Give only one of holdout, split.file and split.test with split.val.")


class ScenarioOptions(Keys):
    scenario: Scenario = key("erm", "Which stays train the model")


class Shard(Keys, group="shard"):
    index: int | None = key(None, "Train only every count-th fold, from this one", ge=0)
    count: int = key(1, "How many shards there are", ge=1)

    def check(self) -> None:
        if self.count > 1 if self.index is None else self.index >= self.count:
            raise UserError(
                f"shard.index is {self.index} and shard.count is {self.count}. "
                "The index runs from 0 to one less than the count."
            )


class ShardOptions(Keys):
    shard: Shard = key()


# Training


class Accelerator(StrEnum):
    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


class Kernel(StrEnum):
    auto = "auto"
    torch = "torch"
    triton = "triton"
    stock = "stock"  # no stack: the plain LightningModule


class Threads(Keys, group="trainer"):
    threads: int | None = key(None, "The cores to use; null is all", ge=1)


class Hardware(Threads):
    accelerator: Accelerator = key("auto", "Where a network trains")
    kernel: Kernel = key("auto", "What does a network's arithmetic")


def _set_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


class TrainerSettings(Hardware):
    """`max_epochs`, `patience` and `options` shape a model. The rest decide how fast it trains."""

    rest = "options"

    max_epochs: int = key(100, "The most epochs", ge=1)
    patience: int = key(7, "Training stops after this many epochs with no gain", ge=1)
    gpu: int | None = key(None, "Which GPU; null is the first, and for a sweep's jobs each in turn")
    width: int | None = key(None, "Models trained at once; null goes by the free memory", ge=1)
    options: dict[str, Any] = key(
        {"gradient_clip_val": None}, "Any other argument of Lightning's Trainer", _set_options
    )

    @property
    def cores(self) -> int:
        """`threads`, or all that this process may use, which a scheduler such as Slurm limits."""
        limited = hasattr(os, "sched_getaffinity")
        return self.threads or (len(os.sched_getaffinity(0)) if limited else os.cpu_count()) or 1


ADAM, ADAMW, CROSS_ENTROPY = "torch.optim.Adam", "torch.optim.AdamW", "torch.nn.CrossEntropyLoss"


def _by_name(callbacks: Any) -> Mapping[str, Any]:
    if isinstance(callbacks, Mapping):
        return callbacks
    return {f"{type(each).__name__}_{i}": each for i, each in enumerate(as_list(callbacks))}


class Optimisation(Keys):
    """Each part is a config with a `_target_`, or the object that such a config would give.

    The optimiser is called with the parameters and the model's learning rate, and the scheduler, if
    there is one, with the optimiser. A loss's `weight` may be a list, or `balanced`.
    """

    optimizer: Any = key("adam", "A network's optimiser", choice=True)
    scheduler: Any = key("none", "The schedule of its learning rate", choice=True)
    loss: Any = key("cross_entropy", "What a network is trained on", choice=True)
    callbacks: Mapping[str, Any] = key("none", "Lightning callbacks", _by_name, choice=True)

    def check(self) -> None:
        parts = {"optimizer": self.optimizer, "loss": self.loss}
        parts |= {"scheduler": self.scheduler} if self.scheduler else {}
        parts |= {f"callbacks.{name}": callback for name, callback in self.callbacks.items()}
        for name, part in parts.items():
            if isinstance(part, str) or (isinstance(part, Mapping) and "_target_" not in part):
                raise UserError(f"{name} names no class. Add +{name}._target_=MODULE.CLASS.")
        if isinstance(self.optimizer, Mapping) and "lr" in self.optimizer:
            raise UserError("The learning rate is model.learning_rate, not optimizer.lr.")
        self.class_weights(0.5)

    @property
    def is_cross_entropy(self) -> bool:
        """Whether the loss is PyTorch's cross-entropy, with no setting but class weights."""
        loss = self.loss if isinstance(self.loss, Mapping) else {}
        return loss.get("_target_") == CROSS_ENTROPY and loss.keys() <= {"_target_", "weight"}

    def class_weights(self, rate: float) -> tuple[float, float] | None:
        """The loss's `weight` of non-events and of events, given the training stays' event rate."""
        match self.loss.get("weight") if isinstance(self.loss, Mapping) else None:
            case None:
                return None
            case "balanced":
                return 0.5 / float(1 - rate), 0.5 / float(rate)
            case [int() | float() as other, int() | float() as event] if min(other, event) > 0:
                return float(other), float(event)
            case weight:
                raise UserError(
                    f"loss.weight is {weight}. Give balanced, or the weights of non-events and "
                    "events, such as [1,5]."
                )


class TrainingOptions(Optimisation, SummaryOptions):
    environment: EnvironmentRule = key(read=lambda by: {"by": by} if isinstance(by, str) else by)
    split: Parts = key()
    model: ModelSpec = key("small", "What is trained", ModelSpec.of, choice=True)
    tune: dict[str, Any] = key({}, "Settings to choose among: '+tune.learning_rate=[0.001,0.01]'")
    trainer: TrainerSettings = key()
    seed: int = key(0, "Of the weights, the batches and resampling", ge=0, le=MOST_SEED)

    @property
    def optimisation(self) -> Optimisation:
        return Optimisation.among(vars(self))

    def refuse_unused(self, models: Sequence[ModelSpec]) -> None:
        """Refuse settings for networks in a run whose `models` hold none."""
        if not any(model.is_network for model in models):
            default = vars(Optimisation())
            keys = [name for name, value in default.items() if getattr(self, name) != value]
            if keys := keys + [f"trainer.{name}" for name in self.trainer.options]:
                raise UserError(
                    f"{keys[0]} has no effect on model {models[0].name}, which is no network. "
                    "Leave it out, or set the model's own options with model.*."
                )


class MethodOptions(Keys):
    sampling: Sampling = key("imbalanced", "Whether to cut the training stays to ERMID's number")
    algorithm: Algorithm = key("erm", "A network's objective", Algorithm.of, choice=True)


class Experiment(
    SplitOptions, ScenarioOptions, MethodOptions, TrainingOptions, AuditOptions, AlertOptions
):
    """All that shapes the models of a run on some cohort, and how they are judged."""

    split: SplitChoice = key()

    def check(self) -> None:
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise UserError(f"threshold is {self.threshold:g}. Give a risk between 0 and 1.")

    def recorded(self, *unused: str) -> dict[str, Any]:
        """The settings that shape a command's results: not where, or how fast, they are made."""
        trainer = {"max_epochs": self.trainer.max_epochs, "patience": self.trainer.patience}
        config = vars(self) | {"trainer": trainer | self.trainer.options}
        return {name: value for name, value in config.items() if name not in unused}


def _each(group: str, read: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda values: [read(chosen(group, value)) for value in as_list(values)]


class Comparisons(Keys, group="study"):
    scenarios: list[Scenario] = key(["erm", "ermid", "merged"], "The scenarios to compare")
    samplings: list[Sampling] = key(["imbalanced", "resampled"], "The samplings to compare")
    models: list[Any] = key(
        [], "The models to compare; none is `model`", _each("model", ModelSpec.of)
    )
    algorithms: list[Any] = key(
        ["erm"], "The algorithms to compare", _each("algorithm", Algorithm.of)
    )
    seeds: list[int] = key([0, 1, 2], "The seeds of each")
    local_curve: bool | None = key(
        None, "Whether to draw the local-data curve; null draws it if a scenario adapts ERM"
    )
    paper_splits: bool = key(False, "Also compare on Appendix A.1's split (on eICU) and D.3's")
    rivals: list[Any] = key(
        [], "Other models to leave each site out for, and compare", _each("model", ModelSpec.of)
    )
    transfer: bool = key(False, "Also train on each environment alone, and test on every other")

    def check(self) -> None:
        for name in ("scenarios", "samplings", "algorithms", "seeds"):
            if not getattr(self, name):
                raise UserError(f"study.{name} is empty. List at least one.")
        for name in ("scenarios", "samplings", "models", "algorithms", "seeds", "rivals"):
            names = [getattr(choice, "name", choice) for choice in getattr(self, name)]
            if len(set(names)) < len(names):
                raise UserError(f"study.{name} lists something twice. List each once.")
        if not 0 <= min(self.seeds) <= max(self.seeds) <= MOST_SEED:
            raise UserError(f"study.seeds is {self.seeds}. Choose each from 0 to {MOST_SEED}.")
        if Scenario.final in self.scenarios:
            raise UserError("Scenario final has no test stays to compare on. Use train for it.")


class StudyOptions(Keys):
    study: Comparisons = key()


# Finished runs


class RunOptions(Keys):
    run: Path | None = key(None, "The output folder of an earlier command")


class PredictOptions(RunOptions, PrivacyOptions):
    unmeasured: list[str] = key([], "Features that this cohort is known to have no values of")
    trust: list[str] = key([], "Modules outside ood_icu that the model may load")
    trainer: Hardware = key()
