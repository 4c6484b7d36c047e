"""Charted free text into each feature's unit."""

import math
import re
from functools import lru_cache

from ood_icu.data.units import in_standard_unit

MOTOR_WORDS = {
    "Flaccid": 1,
    "Abnormal extension": 2,
    "Abnormal flexion": 3,
    "Withdraws": 4,
    "Localizes to noxious stimuli": 5,
    "Obeys simple commands": 6,
}
VERBAL_WORDS = {
    "None": 1,
    "Clearly unresponsive": 1,
    "Incomprehensible sounds": 2,
    "Inappropriate words": 3,
    "Confused": 4,
    "Oriented": 5,
    "Clearly oriented/can indicate needs": 5,
    "Orientation/ability to communicate questionable": 5,
}
GCS_WORDS = {"gcs_motor": MOTOR_WORDS, "gcs_verbal": VERBAL_WORDS}

#: A limit such as <0.01 is read as that limit.
_NUMBER = re.compile(r"(?:[<>]=? *)?([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?) *%?")
_LEVEL = re.compile(r"([0-9]{1,2})(?:\.0*| *-->.*)?")


@lru_cache(maxsize=1 << 16)
def decode(feature: str, text: str) -> float:
    """The value of `text`, or NaN if it has none. Its range is checked later."""
    text = text.strip()
    if feature.startswith("gcs_"):
        return _gcs_level(feature, text)
    if not (number := _NUMBER.fullmatch(text)):
        return math.nan
    if feature == "fio2" and text.endswith("%"):
        return float(number[1]) / 100
    # The labels (C) and (F) get swapped, so the unit is taken from the value.
    return float(in_standard_unit(feature, float(number[1])))


def _gcs_level(feature: str, text: str) -> float:
    if level := _LEVEL.fullmatch(text):
        return float(level[1])
    words = {word.lower(): score for word, score in GCS_WORDS.get(feature, {}).items()}
    return words.get(text.lower(), math.nan)
