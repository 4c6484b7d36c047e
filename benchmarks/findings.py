"""A benchmark's figures, and whether they meet their targets."""

import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A figure, and the range that it must lie in if it has a target."""

    what: str
    value: float
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool:
        least, most = self.least, self.most
        return (least is None or self.value >= least) and (most is None or self.value <= most)

    def __str__(self) -> str:
        bounds = {"at least": self.least, "at most": self.most}
        target = ", ".join(f"{word} {bound}" for word, bound in bounds.items() if bound is not None)
        return f"  {self.what:<78}{self.value:6.3f}  {target}{'' if self.met else '  MISSED'}"


def show(parts, names):
    """Print the findings of the parts named, or of all. Returns 1 if any misses its target."""
    if unknown := set(names) - set(parts):
        sys.exit(f"Unknown part: {', '.join(sorted(unknown))}. Choose from {', '.join(parts)}.")
    missed = 0
    for name in names or parts:
        print(f"\n{name}")
        for finding in parts[name]():
            print(finding, flush=True)
            missed += not finding.met
    print(f"\n{missed} targets missed")
    return int(missed > 0)
