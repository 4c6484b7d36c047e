"""`data=eicu_demo`: the open demo of eICU, about ten patients from each hospital."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ood_icu.data.cohort.cohort import Cohort
from ood_icu.data.eicu.source import Eicu
from ood_icu.data.open_data import cache_folder, download
from ood_icu.store.files import sha256

#: As PhysioNet publishes them for version 2.0.1.
PUBLISHED_SHA256 = {
    "patient": "15e1eb52169828e3cfff3b67132a087298de4d0365bbb31bb294f6043bffd474",
    "hospital": "4ed356f9c4e7c8ce80e89241697e94b77f21c2f325cd6ad126794b1e92805ef4",
    "nurseCharting": "475000d63d4ef883b2e891d7197997201300bedc13fcf23e67add1abee11dafe",
    "lab": "e06852850abeb65211bc22ac43f17121ba41b14656fac862396449af84d8273a",
    "vitalPeriodic": "04dc093a2e77cd4c52ac7f2a47a8356fbb7456c7f15deb20d5abb1ca4303231d",
    "vitalAperiodic": "c294f46647990cb648b3ebfa589e83f330bdc0c2c922b5e8f23aa0ef99954635",
    "respiratoryCharting": "21bfe647fea0a229d09ff04c775ec4270d20ae084131a987943da836df534235",
}


@dataclass(frozen=True)
class EicuDemo(Eicu):
    """The source. With no `root`, its tables are downloaded to `cache` and checked by `sha256`."""

    url: str = "https://physionet.org/files/eicu-crd-demo/2.0.1/"
    cache: Path | None = None
    sha256: dict[str, str] = field(default_factory=PUBLISHED_SHA256.copy)

    def read(self, task: str | None, hashes: Mapping[Path, str]) -> Cohort:
        # Its hospitals are too small for the paper's split of them to mean anything.
        return replace(super().read(task, hashes), source="eicu_demo", default_split={})

    def folder(self) -> Path:
        if self.root is not None:
            return super().folder()
        folder = cache_folder(self.cache, "eicu-demo", self.url)
        for name in self.table_names():
            download(self.url, folder / f"{name}.csv.gz", partial(self._is_published, name))
        return folder

    def _is_published(self, name: str, path: Path) -> bool:
        return sha256(path) == (PUBLISHED_SHA256 | self.sha256)[name]
