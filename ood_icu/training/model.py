"""A fitted model, and its folder: `model.json` and `weights.safetensors`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save
from scipy.special import expit

from ood_icu.errors import UserError
from ood_icu.models.spec import ModelSpec
from ood_icu.results import files
from ood_icu.training.encoder import Encoder
from ood_icu.training.history import Epoch

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Model:
    """A network's `weights` are its `state_dict`. `calibration` is an intercept and a slope."""

    spec: ModelSpec
    encoder: Encoder
    weights: dict[str, NDArray]
    parameters: int
    epochs: int
    best_epoch: int
    curve: list[Epoch]
    calibration: tuple[float, float] = (0.0, 1.0)

    @property
    def validation(self) -> Epoch:
        """The figures of the epoch whose weights these are."""
        return max(self.curve, key=lambda epoch: epoch.merit)

    def probability(self, log_odds: NDArray) -> NDArray:
        intercept, slope = self.calibration
        return expit(intercept + slope * log_odds.astype(float))

    def save(self, folder: Path) -> None:
        facts = {key: value for key, value in vars(self).items() if key != "weights"}
        facts |= {"spec": asdict(self.spec), "encoder": asdict(self.encoder)}
        with files.atomic(folder) as draft:
            draft.mkdir()
            (draft / "weights.safetensors").write_bytes(save(self.weights))
            files.write_json(draft / "model.json", {"format_version": FORMAT_VERSION} | facts)

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            facts = files.read_json(folder / "model.json")
            weights = load((folder / "weights.safetensors").read_bytes())
        except (OSError, ValueError, SafetensorError) as error:
            raise UserError(
                f"Cannot read the model in {folder}: {error}. Restore the folder, or delete it and "
                "train again."
            ) from None
        if (version := facts.pop("format_version")) > FORMAT_VERSION:
            raise UserError(f"{folder} has format version {version}. Upgrade ood_icu to read it.")
        typed = {
            "spec": ModelSpec(**facts["spec"]),
            "encoder": Encoder.from_json(facts["encoder"]),
            "curve": [Epoch(*epoch) for epoch in facts["curve"]],
            "calibration": tuple(facts["calibration"]),
        }
        return cls(weights=weights, **facts | typed)
