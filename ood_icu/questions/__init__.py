"""What can be asked about a model beside its verdicts. Each question is a folder.

The summary file, the tables, the page, the terminal and W&B all loop over `QUESTIONS`.
"""

from ood_icu.keys import Keys
from ood_icu.questions.alarms import AlarmOptions
from ood_icu.questions.alerts import AlertOptions
from ood_icu.questions.drift import DriftOptions
from ood_icu.questions.monitor import MonitorOptions
from ood_icu.questions.subgroups import SubgroupOptions

#: Each `Question` with its keys, in the order of the page. It is named by its path, as a `_target_`
#: is, so that the keys can be listed without waiting for pandas.
QUESTIONS: dict[str, type[Keys]] = {
    "ood_icu.questions.alarms.counting.Alarms": AlarmOptions,
    "ood_icu.questions.alerts.decisions.Alerts": AlertOptions,
    "ood_icu.questions.rivals.differences.Rivals": AlertOptions,
    "ood_icu.questions.subgroups.groups.Subgroups": SubgroupOptions,
    "ood_icu.questions.drift.trends.Drift": DriftOptions,
    "ood_icu.questions.monitor.watching.Monitor": MonitorOptions,
    "ood_icu.questions.unlabelled.scores.Unlabelled": AlarmOptions,
    "ood_icu.questions.left_out.unjudged.LeftOut": Keys,
}
