import pytest

from ood_icu.data.cohort import Task
from ood_icu.data.synthetic import Synthetic
from ood_icu.training import fitting
from ood_icu.training.filled import Filled
from ood_icu.training.job import TrainerSettings


class Recorder:
    def __init__(self, checkpoints):
        self.checkpoints, self.saved, self.outcomes = checkpoints, {}, {}

    def resume(self, job):
        return self.checkpoints.get(job)

    def save(self, job, checkpoint):
        epochs = list(checkpoint.facts["epochs"])
        self.saved[job, len(epochs)] = checkpoint._replace(facts={"epochs": epochs})

    def advance(self, work):
        pass

    def finish(self, job, outcome):
        self.outcomes[job] = outcome


@pytest.fixture(scope="session")
def cohort():
    return Synthetic(sites=4, stays=600).read(Task.mortality, {})


@pytest.fixture
def fit(cohort):
    """Fits jobs as one stack, and returns what its listener heard."""

    def run(jobs, cohort=cohort, checkpoints=None, max_epochs=2, **settings):
        recorder = Recorder(checkpoints or {})
        fitting.fit(jobs, Filled.of(cohort), TrainerSettings(max_epochs, **settings), recorder)
        return recorder

    return run
