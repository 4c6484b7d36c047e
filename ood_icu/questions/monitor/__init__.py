"""Has the level of risk changed since the model went into use? The dates are in `columns.time`."""

from ood_icu.keys import Keys, key


class MonitorOptions(Keys):
    monitor: int | None = key(
        None, "The months to watch each site for, from its first", ge=1, le=240
    )
    #: Not counted from the data, where a site that joined would move the others' earlier signals.
    monitor_sites: int = key(
        20, "The most sites that will ever be watched, which share its 5% of false alarms", ge=1
    )
