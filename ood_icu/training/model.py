"""A fitted model, its learning curve and its folder: `model.json` and `weights.safetensors`."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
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
from ood_icu.training.scaler import Scaler

#: The epoch assumed to be the best until a later one is, for estimates of the time left.
TYPICAL_BEST_EPOCH = 4
FORMAT_VERSION = 2
#: How many validation stays a model is scored on before and after reloading.
RELOAD_STAYS = 64
RESTORE = "Restore the model's folder, or delete it and train again."


def defined_auroc(scores: NDArray, labels: NDArray, weight: NDArray | None = None) -> float | None:
    """None where the stays hold one class."""
    scores = scores.clip(-1e30, 1e30)  # so that certainties tie
    value = Stays.of(labels, scores, weight=weight).auroc.item()
    return None if math.isnan(value) else value


def check_reloaded(name: str, own: NDArray, reloaded: NDArray, cure: str) -> None:
    """Refuse a model whose log odds change once it is built anew from its weights."""
    if not np.allclose(own, reloaded, rtol=1e-3, atol=1e-3, equal_nan=True):
        raise UserError(f"Model {name} gives other scores once it is saved and loaded. {cure}")


class Epoch(NamedTuple):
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
        """The figures of these validation stays."""
        with np.errstate(invalid="ignore"):
            losses = np.logaddexp(0, np.where(labels, -log_odds, log_odds), dtype=float)
        loss = float(np.average(losses, weights=weight))
        return cls(train_loss, loss, defined_auroc(log_odds, labels, weight))

    @property
    def val_score(self) -> float:
        """What epochs and settings are chosen by. Higher is better."""
        return -self.val_loss if self.val_auroc is None else self.val_auroc

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.train_loss or 0) and math.isfinite(self.val_loss)


@dataclass
class History:
    max_epochs: int
    patience: int
    epochs: list[Epoch] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.epochs)

    @property
    def best_epoch(self) -> int:
        """Counted from 1; the earliest of equals."""
        return 1 + max(range(len(self)), key=lambda i: self.epochs[i].val_score, default=-1)

    @property
    def is_out_of_patience(self) -> bool:
        return len(self) >= self.best_epoch + self.patience

    @property
    def is_over(self) -> bool:
        return self.is_out_of_patience or len(self) >= self.max_epochs

    @property
    def likely_epochs_left(self) -> int:
        best = self.best_epoch if len(self) > TYPICAL_BEST_EPOCH else TYPICAL_BEST_EPOCH
        return min(self.max_epochs, best + self.patience) - len(self)


@dataclass(frozen=True, eq=False)
class Model:
    """A network's `weights` are its `state_dict`."""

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
        facts = {"format_version": FORMAT_VERSION} | vars(self)
        facts |= {"spec": vars(self.spec), "scaler": vars(self.scaler)}
        facts |= {"calibration": asdict(self.calibration), "weights": _checksum(weights)}
        # Some estimators, such as nearest neighbours, keep their training stays.
        with files.atomic(folder, private=self.spec.target == SCIKIT_LEARN) as draft:
            draft.mkdir()
            (draft / "weights.safetensors").write_bytes(weights)
            (draft / "model.json").write_text(files.json_text(facts), "utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Imports nothing that the folder names. See `check_model` before using its `spec`."""
        with files.reading(folder / "model.json", RESTORE):
            facts = files.read_json(folder / "model.json")
            if (version := facts.pop("format_version")) > FORMAT_VERSION:
                raise UserError(f"{folder} has format version {version}. Upgrade ood_icu.")
            if version == 1:
                calibration = dict(zip(("intercept", "slope"), facts["calibration"], strict=True))
                facts |= {"scaler": facts.pop("encoder"), "calibration": calibration, "weights": ""}
            with files.reading(folder / "weights.safetensors", RESTORE):
                weights = _read_weights(folder / "weights.safetensors", facts.get("weights"))
            typed = {
                "spec": ModelSpec(**facts["spec"]),
                "scaler": Scaler.from_json(facts["scaler"]),
                "curve": [Epoch(*epoch) for epoch in facts["curve"]],
                "calibration": Calibration.from_json(facts["calibration"]),
                "weights": weights,
            }
            return cls(**facts | typed)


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
