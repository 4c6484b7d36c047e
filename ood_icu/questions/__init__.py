"""The questions that an audit answers beside its verdicts, such as whether the model drifts.

Each is a `Question` in a module of its own, which measures it and presents it. The summary file,
the tables, the page, the terminal and W&B all loop over `QUESTIONS`.
"""

from ood_icu.config.keys import Keys
from ood_icu.config.questions import (
    AlarmOptions,
    AlertOptions,
    DriftOptions,
    MonitorOptions,
    SubgroupOptions,
)

#: Each `Question` with its keys, in the order of the page. It is named by its path, as a `_target_`
#: is, so that the keys can be listed without waiting for pandas.
QUESTIONS: dict[str, type[Keys]] = {
    "ood_icu.questions.alarms.Alarms": AlarmOptions,
    "ood_icu.questions.alerts.Alerts": AlertOptions,
    "ood_icu.questions.rivals.Rivals": AlertOptions,
    "ood_icu.questions.subgroups.Subgroups": SubgroupOptions,
    "ood_icu.questions.drift.Drift": DriftOptions,
    "ood_icu.questions.monitor.Monitor": MonitorOptions,
    "ood_icu.questions.unlabelled.Unlabelled": AlarmOptions,
    "ood_icu.questions.left_out.LeftOut": Keys,
}
