"""The tree of settings. Each key is declared here once, with its type, default and meaning.

The command line and Python fill the same classes, so they take the same keys and give the same
errors. `commands.py` says which classes make up each command's part of the tree. A source's keys
are the fields of its dataclass.
"""

from ood_icu.config.cohorts import (
    EnvironmentRule,
    Sampling,
    Scenario,
    ScenarioOptions,
    Shard,
    ShardOptions,
    SourceDefaults,
    SourceOptions,
    SplitChoice,
    SplitOptions,
    StoreOptions,
    TaskOptions,
    source,
)
from ood_icu.config.judging import (
    AuditOptions,
    IntervalMethod,
    Intervals,
    Measure,
    OutcomeOptions,
    Privacy,
    PrivacyOptions,
    RankingRule,
    ReferenceOptions,
    Selection,
    SummariesOptions,
    SummaryOptions,
    Tolerance,
    ToleranceOptions,
)
from ood_icu.config.reading import (
    Columns,
    ParseOptions,
    PatientIds,
    PredictionOptions,
    Scale,
    TableOptions,
    TimeUnit,
    spellings,
)
from ood_icu.config.training import (
    ADAM,
    ADAMW,
    CROSS_ENTROPY,
    Accelerator,
    Comparisons,
    Experiment,
    Kernel,
    MethodOptions,
    Optimisation,
    PredictOptions,
    RivalOptions,
    RunOptions,
    StudyOptions,
    Threads,
    TrainerSettings,
    TrainingOptions,
)
