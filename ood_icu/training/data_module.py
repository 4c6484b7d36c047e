"""The LightningDataModule, which serves one split of a cohort as batches of `(Inputs, labels)`."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, Sampler

from ood_icu.config import EnvironmentRule, Sampling, Scenario
from ood_icu.data.cohort.cohort import Cohort
from ood_icu.models.inputs import Shape
from ood_icu.privacy.policy import DisclosureControl
from ood_icu.protocol.environments import Rows, assign_environments
from ood_icu.protocol.splits import StayRoles, named_split, scenario_stays
from ood_icu.training import networks
from ood_icu.training.job import Batches
from ood_icu.training.preprocessing import ImputedCohort, ScaledStays, Scaler


class SplitDataModule(LightningDataModule):
    """One split's batches. The scaler of `scaled` should come from the training stays alone."""

    def __init__(
        self, scaled: ScaledStays, labels: NDArray, stays: StayRoles, batches: Batches
    ) -> None:
        super().__init__()
        self.stays, self.scaler, self.batches = stays, scaled.scaler, batches
        self.dataset = _StayDataset(scaled, labels)

    @classmethod
    def holding_out(
        cls,
        cohort: Cohort,
        *sites: str,
        scenario: Scenario | str = Scenario.erm,
        batch_size: int = 8,
        masks: bool = False,
        seed: int = 0,
        split_seed: int = 0,
        min_patients: int = 10,
    ) -> Self:
        """The stays and batches of `train holdout=SITE`, for a Trainer of your own.

        Args:
            cohort: The stays.
            *sites: The sites to test on.
            scenario: Which stays train the model.
            batch_size: The stays of a training step.
            masks: As `model.masks`.
            seed: The seed of the batches.
            split_seed: As `split.seed`.
            min_patients: A category that fewer training patients have is "unknown".

        Example:
            >>> from ood_icu.data.synthetic import Synthetic
            >>> from ood_icu.training.data_module import SplitDataModule
            >>> cohort = Synthetic(sites=4, stays=600).read("mortality", {})
            >>> SplitDataModule.holding_out(cohort, "H1").shape.hours
            48
        """
        environments = assign_environments(cohort, EnvironmentRule(), split_seed)
        split = named_split(environments.names, {"test": sites})
        stays = scenario_stays(environments, split, Scenario(scenario), Sampling.imbalanced, seed)
        imputed = ImputedCohort.of(cohort).for_model(masks)
        scaler = Scaler.fit(imputed, stays.train, DisclosureControl(min_patients))
        batches = Batches(stays.train, batch_size, seed)
        return cls(ScaledStays(scaler, imputed), imputed.labels, stays, batches)

    @property
    def shape(self) -> Shape:
        """What a network needs to know of its inputs."""
        return self.scaler.shape

    def train_dataloader(self) -> DataLoader:
        return self._loader(_EpochSampler(self.batches))

    def val_dataloader(self) -> DataLoader:
        return self._in_order(self.stays.val)

    def test_dataloader(self) -> DataLoader:
        return self._in_order(self.stays.test)

    def predict_dataloader(self) -> DataLoader:
        return self._in_order(self.stays.test)

    def _in_order(self, rows: Rows) -> DataLoader:
        return self._loader([(batch,) for batch in networks.scoring_batches(rows)])

    def _loader(self, sampler: Any) -> DataLoader:
        # With no generator of its own, a loader would draw from the one that dropout uses.
        return DataLoader(
            self.dataset, None, sampler=sampler, collate_fn=tuple, generator=torch.Generator()
        )


class _StayDataset(Dataset):
    """Gives a whole batch at once. Anything after the rows in an index is passed on with it."""

    def __init__(self, scaled: ScaledStays, labels: NDArray) -> None:
        self.scaled, self.labels = scaled, labels.astype(np.int64)

    def __getitem__(self, index: tuple[Rows, ...]) -> tuple:
        rows, *rest = index
        inputs = networks.input_tensors(self.scaled, rows)
        return inputs, *map(torch.from_numpy, (self.labels[rows], *rest))


class _EpochSampler(Sampler):
    """Each step's rows and, if they are drawn by environment, those environments."""

    def __init__(self, batches: Batches) -> None:
        self.batches, self.epoch = batches, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[tuple[Rows, ...]]:
        for rows, groups in zip(*self.batches.epoch(self.epoch), strict=True):
            yield (rows[rows >= 0],) if self.batches.groups is None else (rows.ravel(), groups)
