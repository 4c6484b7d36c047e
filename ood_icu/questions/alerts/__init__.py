"""Are the model's alerts worth it?"""

from ood_icu.keys import Keys, key


class AlertOptions(Keys):
    threshold: float | None = key(None, "The score from which the model alerts")
