import pytest

from ood_icu.config import TrainerSettings
from ood_icu.data.cohort.contents import Task
from ood_icu.data.synthetic import Synthetic
from ood_icu.training import dispatch
from ood_icu.training.preprocessing import ImputedCohort


@pytest.fixture(scope="session")
def cohort():
    return Synthetic(sites=4, stays=600).read(Task.mortality, {})


@pytest.fixture
def fit(cohort):
    """Fits jobs together, and returns their outcomes in order."""

    def run(jobs, cohort=cohort, folder=None, progress=lambda *_: None, max_epochs=2, **settings):
        trainer, imputed = (
            TrainerSettings(max_epochs=max_epochs, **settings),
            ImputedCohort.of(cohort),
        )
        folders = dict.fromkeys(jobs, folder) if folder else {}
        ended = dict(dispatch.fit_together(jobs, imputed, trainer, folders, progress))
        return [ended[job] for job in jobs]

    return run
