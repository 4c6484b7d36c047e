"""What is trained, how, and which models are compared."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

from ood_icu.config.algorithm import Algorithm
from ood_icu.config.cohorts import (
    EnvironmentRule,
    Parts,
    Sampling,
    Scenario,
    ScenarioOptions,
    SplitChoice,
    SplitOptions,
)
from ood_icu.config.judging import AuditOptions, PrivacyOptions, SummaryOptions
from ood_icu.config.keys import Keys, as_list, chosen, key
from ood_icu.config.model import ModelSpec
from ood_icu.config.questions import AlertOptions, SubgroupOptions
from ood_icu.errors import UserError
from ood_icu.runtime.cores import usable_cores

MOST_SEED = 2**31 - 1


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
        return self.threads or usable_cores()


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
        if self.scheduler:
            parts["scheduler"] = self.scheduler
        parts |= {f"callbacks.{name}": callback for name, callback in self.callbacks.items()}
        for name, part in parts.items():
            if isinstance(part, str) or (isinstance(part, Mapping) and "_target_" not in part):
                raise UserError(f"{name} names no class. Add +{name}._target_=MODULE.CLASS.")
        if isinstance(self.optimizer, Mapping) and "lr" in self.optimizer:
            raise UserError("The learning rate is model.learning_rate, not optimizer.lr.")
        self.class_weights(0.5)  # refuses a bad loss.weight before any training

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
            keys += [f"trainer.{name}" for name in self.trainer.options]
            if keys:
                raise UserError(
                    f"{keys[0]} has no effect on model {models[0].name}, which is no network. "
                    "Leave it out, or set the model's own options with model.*."
                )


class MethodOptions(Keys):
    sampling: Sampling = key("imbalanced", "Whether to cut the training stays to ERMID's number")
    algorithm: Algorithm = key("erm", "A network's objective", Algorithm.of, choice=True)


class Experiment(
    SplitOptions,
    ScenarioOptions,
    MethodOptions,
    TrainingOptions,
    AuditOptions,
    AlertOptions,
    SubgroupOptions,
):
    """All that shapes the models of a run on some cohort, and how they are judged."""

    split: SplitChoice = key()

    def check(self) -> None:
        for threshold in self.thresholds:
            if not 0 < threshold < 1:
                raise UserError(f"threshold is {threshold:g}. Give a risk between 0 and 1.")

    def recorded(self, *unused: str) -> dict[str, Any]:
        """The settings that shape a command's results: not where, or how fast, they are made."""
        trainer = {"max_epochs": self.trainer.max_epochs, "patience": self.trainer.patience}
        config = vars(self) | {"trainer": trainer | self.trainer.options}
        return {name: value for name, value in config.items() if name not in unused}


def _each(group: str, read: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda values: [read(chosen(group, value)) for value in as_list(values)]


def _rivals() -> Any:
    meaning = "Other models to leave each site out for, and compare"
    return key([], meaning, _each("model", ModelSpec.of))


class RivalOptions(Keys):
    rivals: list[Any] = _rivals()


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
    rivals: list[Any] = _rivals()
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


class RunOptions(Keys):
    run: Path | None = key(None, "The output folder of an earlier command")


class PredictOptions(RunOptions, PrivacyOptions):
    unmeasured: list[str] = key([], "Features that this cohort is known to have no values of")
    trust: list[str] = key([], "Modules outside ood_icu that the model may load")
    trainer: Hardware = key()
