"""Error rates, power and coverage where the truth is known. Exits with 1 if a target is missed.

python -m benchmarks.simulation [PART ...]
"""

import sys

from benchmarks import (
    simulated_chances,
    simulated_claims,
    simulated_coverage,
    simulated_hourly,
    simulated_monitoring,
    simulated_sweeps,
    simulated_training,
    simulated_use,
    simulated_verdicts,
    simulated_weights,
)
from benchmarks.findings import show

PARTS = {
    "verdicts": simulated_verdicts.findings,
    "use": simulated_use.findings,
    "chances": simulated_chances.findings,
    "claims": simulated_claims.findings,
    "hourly": simulated_hourly.findings,
    "monitoring": simulated_monitoring.findings,
    "weights": simulated_weights.findings,
    "coverage": simulated_coverage.findings,
    "sweeps": simulated_sweeps.findings,
    "trained": simulated_training.findings,
}


if __name__ == "__main__":
    sys.exit(show(PARTS, sys.argv[1:]))
