"""What a model may read, and the paper's 19 features."""

from dataclasses import dataclass

HOURS = 48


@dataclass(frozen=True)
class Feature:
    """One input. A value outside `low` to `high` is missing, never clipped.

    `normal` stands in until the first measurement; without one, a model uses the mean of its own
    training stays. An hourly category is a number that names a level, as the GCS scores are.
    """

    name: str
    low: float | None = None
    high: float | None = None
    normal: float | None = None
    categorical: bool = False


HOURLY = (
    Feature("heart_rate", 1, 300, 86),
    Feature("map", 10, 250, 77),
    Feature("diastolic_bp", 1, 200, 56),
    Feature("systolic_bp", 1, 300, 118),
    Feature("spo2", 1, 100, 98),
    Feature("respiratory_rate", 1, 100, 19),
    Feature("temperature", 25, 46, 36),
    Feature("glucose", 25, 1500, 128),
    Feature("fio2", 0.2, 1, 0.21),
    Feature("ph", 6.5, 8.5, 7.4),
    Feature("gcs_total", 3, 15, 15, categorical=True),
    Feature("gcs_eyes", 1, 4, 4, categorical=True),
    Feature("gcs_motor", 1, 6, 6, categorical=True),
    Feature("gcs_verbal", 1, 5, 5, categorical=True),
)

STATIC = (
    Feature("age"),
    Feature("gender", categorical=True),
    Feature("height", 100, 240, 170),
    Feature("weight", 30, 250, 81),
    Feature("diagnosis", categorical=True),
)
