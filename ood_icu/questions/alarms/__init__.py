"""What would the alarms of a score that is issued again and again be like on the ward?"""

from ood_icu.errors import UserError
from ood_icu.keys import Keys, key
from ood_icu.questions.alerts import AlertOptions

_YEAR = 24 * 366


class AlarmRules(Keys, group="alarms"):
    window: float = key(
        24, "A score is meant to warn of an event within these hours", gt=0, le=_YEAR
    )
    silence: float = key(
        8, "The hours after an alarm in which that stay has no other", ge=0, le=_YEAR
    )
    lead: float = key(0, "A score fewer hours than this before the event is too late", ge=0)
    budget: float | None = key(
        None, "The false alarms per 100 patient-days that a site will bear", gt=0
    )

    def check(self) -> None:
        if self.lead >= self.window:
            raise UserError("alarms.lead must be shorter than alarms.window. Change one.")


class AlarmOptions(AlertOptions):
    alarms: AlarmRules = key()
