"""What format version 1 stored must always open. `format_1/` is simulated; never write it anew."""

from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).with_name("format_1")


def test_a_stored_model_gives_a_stored_cohort_its_stored_scores(command):
    cohort = "data=table", f"data.root={STORED / 'cohort'}"
    scored = command("predict", f"run={STORED / 'train'}", *cohort).predictions()
    stored = pd.read_parquet(STORED / "train" / "predictions.parquet").head(12)
    assert list(scored["stay_id"]) == list(stored["stay_id"])
    np.testing.assert_allclose(scored["score"], stored["score"], rtol=1e-5)


def test_a_stored_study_redraws(command):
    redrawn = command("report", f"run={STORED / 'study'}")
    assert len(redrawn.csv("figures/sites")) == 4
    assert {"table1.csv", "local_curve.svg"} < {p.name for p in (redrawn.out / "figures").iterdir()}
