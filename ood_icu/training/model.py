"""A fitted model, its learning curve and its folder: `model.json` and `weights.safetensors`."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load

from ood_icu.config.model import SCIKIT_LEARN, ModelSpec
from ood_icu.errors import UserError
from ood_icu.stats.stays import Stays
from ood_icu.store import files
from ood_icu.training.calibration import Calibration
from ood_icu.training.preprocessing import Scaler

#: The epoch assumed to be the best until a later one is, for estimates of the time left.
TYPICAL_BEST_EPOCH = 4
FORMAT_VERSION = 2
#: How many validation stays a model is scored on before and after reloading.
RELOAD_STAYS = 64
RESTORE = "Restore the model's folder, or delete it and train again."
#: The folders of ood_icu whose code can shape a model. Cache keys hold a hash of them.
CODE_FOLDERS = ("config", "data", "models", "privacy", "protocol", "stats", "training")


def auroc_or_none(scores: NDArray, labels: NDArray, weight: NDArray | None = None) -> float | None:
    """The AUROC, or None where the stays hold one class."""
    scores = scores.clip(-1e30, 1e30)  # so that certainties tie
    value = Stays.of(labels, scores, weight=weight).auroc.item()
    return None if math.isnan(value) else value


def check_reloaded(name: str, original: NDArray, reloaded: NDArray, cure: str) -> None:
    """Refuse a model whose log odds change once it is built anew from its weights."""
    if not np.allclose(original, reloaded, rtol=1e-3, atol=1e-3, equal_nan=True):
        raise UserError(f"Model {name} gives other scores once it is saved and loaded. {cure}")


class Epoch(NamedTuple):
    """One point of a learning curve."""

    train_loss: float | None
    val_loss: float
    val_auroc: float | None  # None where the validation stays hold one class
    learning_rate: float | None = None

    @classmethod
    def of(
        cls,
        log_odds: NDArray,
        labels: NDArray,
        train_loss: float | None = None,
        weight: NDArray | None = None,
    ) -> Self:
        """An epoch's figures, from the log odds and labels of the validation stays."""
        with np.errstate(invalid="ignore"):
            losses = np.logaddexp(0, np.where(labels, -log_odds, log_odds), dtype=float)
        loss = float(np.average(losses, weights=weight))
        return cls(train_loss, loss, auroc_or_none(log_odds, labels, weight))

    @property
    def val_score(self) -> float:
        """The score by which epochs and settings are chosen. Higher is better."""
        return -self.val_loss if self.val_auroc is None else self.val_auroc

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.train_loss or 0) and math.isfinite(self.val_loss)


@dataclass
class History:
    """A learning curve so far, and the rule for stopping early."""

    max_epochs: int
    patience: int
    epochs: list[Epoch] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.epochs)

    @property
    def best_epoch(self) -> int:
        """The best epoch, counted from 1. Of equal epochs, the earliest is the best."""
        return 1 + max(range(len(self)), key=lambda i: self.epochs[i].val_score, default=-1)

    @property
    def is_over(self) -> bool:
        return len(self) >= min(self.best_epoch + self.patience, self.max_epochs)

    @property
    def likely_epochs_left(self) -> int:
        best = self.best_epoch if len(self) > TYPICAL_BEST_EPOCH else TYPICAL_BEST_EPOCH
        return min(self.max_epochs, best + self.patience) - len(self)


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted network or baseline. A network's `weights` are its `state_dict`."""

    spec: ModelSpec
    scaler: Scaler
    weights: Mapping[str, NDArray]
    parameters: int | None
    epochs: int
    best_epoch: int
    curve: list[Epoch]
    #: How many stays its weights were fitted on. Format 1 did not say.
    train_stays: int | None = None
    calibration: Calibration = Calibration()  # noqa: RUF009 (it is frozen)
    #: How its cohort was read. Only a model that is handed over has this.
    recipe: Mapping[str, Any] | None = None

    @property
    def validation(self) -> Epoch:
        """The figures of the epoch whose weights these are."""
        if self.best_epoch > self.epochs:  # an average of the epochs, which ends the curve
            return self.curve[-1]
        return max(self.curve, key=lambda epoch: epoch.val_score)

    def save(self, folder: Path) -> None:
        weights = files.array_bytes(self.weights)
        description = {
            "format_version": FORMAT_VERSION,
            **vars(self),
            "spec": vars(self.spec),
            "scaler": vars(self.scaler),
            "calibration": asdict(self.calibration),
            "weights": _checksum(weights),
        }
        # Some estimators, such as nearest neighbours, keep their training stays.
        with files.atomic(folder, private=self.spec.target == SCIKIT_LEARN) as draft:
            draft.mkdir()
            (draft / "weights.safetensors").write_bytes(weights)
            (draft / "model.json").write_text(files.json_text(description), "utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """The model in `folder`. Pass it to `check_model` before using its `spec`.

        Loading imports nothing that the folder names.
        """
        with files.reading(folder / "model.json", RESTORE):
            saved = files.read_json(folder / "model.json")
            version = saved.pop("format_version")
            if version > FORMAT_VERSION:
                raise UserError(f"{folder} has format version {version}. Upgrade ood_icu.")
            if version == 1:
                intercept, slope = saved["calibration"]
                saved["calibration"] = {"intercept": intercept, "slope": slope}
                saved["scaler"] = saved.pop("encoder")
                saved["weights"] = None  # it kept no checksum
            with files.reading(folder / "weights.safetensors", RESTORE):
                weights = _read_weights(folder / "weights.safetensors", saved.get("weights"))
            parsed = {
                "spec": ModelSpec(**saved["spec"]),
                "scaler": Scaler.from_json(saved["scaler"]),
                "curve": [Epoch(*epoch) for epoch in saved["curve"]],
                "calibration": Calibration.from_json(saved["calibration"]),
                "weights": weights,
            }
            return cls(**saved | parsed)


def members(ensemble: Model) -> list[Model]:
    """An ensemble's networks. Each has its own weights, and the ensemble's other fields."""
    single = replace(ensemble.spec, ensemble=1)
    models = []
    for member in range(ensemble.spec.ensemble):
        keys = [key for key in ensemble.weights if key.startswith(f"{member}.")]
        weights = {key.partition(".")[2]: ensemble.weights[key] for key in keys}
        models.append(replace(ensemble, spec=single, weights=weights))
    return models


def _read_weights(path: Path, checksum: str | None) -> dict[str, NDArray]:
    content = path.read_bytes()
    weights = load(content)
    if checksum and checksum != _checksum(content):
        raise ValueError("it has changed since it was written")
    if not any(array.any() for array in weights.values()):  # all that format 1 lets one check
        raise ValueError("it holds only zeros")
    return weights


def _checksum(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
