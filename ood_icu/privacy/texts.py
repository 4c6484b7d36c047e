"""The commonest texts in a stream of rows, with none that could be one patient's own."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ood_icu.errors import listing

#: The default of `privacy.min_stays`.
MIN_PATIENTS = 10
#: A column of free text has as many values as rows, so only the commonest are followed.
MOST_TEXTS = 5000


class TextCounts:
    """Counts rows by text. A text is only ever shown if `min_patients` patients share it."""

    def __init__(self, min_patients: int) -> None:
        self.min_patients = min_patients
        self._rows: Counter[str] = Counter()
        self._patients: defaultdict[str, set[int]] = defaultdict(set)

    def count(self, codes: NDArray, texts: Sequence[str], patients: NDArray) -> Self:
        """Count rows, given as positions in `texts` and each one's patient as a number."""
        rows = np.bincount(codes, minlength=len(texts))
        span = int(patients.max(initial=0)) + 1
        # One number for each distinct pair of a text and a patient, in order of text.
        pairs = np.sort(codes.astype(np.int64) * span + patients)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        commonest = np.argsort(-rows, kind="stable")[: min(MOST_TEXTS, np.count_nonzero(rows))]
        starts, ends = pairs.searchsorted([commonest * span, (commonest + 1) * span]).tolist()
        patient_of_pair = pairs % span
        for code, start, end in zip(commonest.tolist(), starts, ends, strict=True):
            self._rows[texts[code]] += int(rows[code])
            self._patients[texts[code]].update(
                patient_of_pair[start:end][: self.min_patients].tolist()
            )
        return self

    def add(self, other: "TextCounts") -> None:
        """Take in another's counts, and forget the rarest texts if there are far too many."""
        self._rows.update(other._rows)
        for text, patients in other._patients.items():
            if len(self._patients[text]) < self.min_patients:
                self._patients[text] |= patients
        if len(self._rows) > 10 * MOST_TEXTS:
            for text, _ in self._rows.most_common()[2 * MOST_TEXTS :]:
                del self._rows[text], self._patients[text]

    def shared(self) -> list[str]:
        """The texts that enough patients share, commonest first."""
        texts = (t for t in self._rows if t and len(self._patients[t]) >= self.min_patients)
        return sorted(texts, key=lambda text: (-self._rows[text], text))

    def note(self, title: str, most: int = 12) -> str:
        """The commonest shared texts with their rows, for `attrition.csv`."""
        shown = [f"{text[:80]} ({self._rows[text]:,})" for text in self.shared()]
        return f"{title}: {listing(shown, most)}" if shown else ""
