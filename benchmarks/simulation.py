"""Error rates, power and coverage where the truth is known. Exits with 1 if a target is missed.

python -m benchmarks.simulation [verdicts] [claims] [coverage] [trained]
"""

import sys

from benchmarks import simulated_claims, simulated_coverage, simulated_training, simulated_verdicts

PARTS = {
    "verdicts": simulated_verdicts.findings,
    "claims": simulated_claims.findings,
    "coverage": simulated_coverage.findings,
    "trained": simulated_training.findings,
}


def main(parts: list[str]) -> int:
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"Unknown part: {', '.join(sorted(unknown))}. Choose from {', '.join(PARTS)}.")
    missed = 0
    for part in parts or PARTS:
        print(f"\n{part}")
        for finding in PARTS[part]():
            print(finding, flush=True)
            missed += not finding.met
    print(f"\n{missed} targets missed")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
