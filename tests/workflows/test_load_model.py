"""A trained model in memory scores frames as the command scores files."""

import pandas as pd
import pytest

from ood_icu import UserError, load_model
from ood_icu.data.sample import sample_tables

pytestmark = pytest.mark.slow
TABLES = sample_tables()
STAYS = TABLES["stays"][::8]
HOURS = TABLES["measurements"][TABLES["measurements"]["stay_id"].isin(STAYS["stay_id"])]
DATA = "data=table", "data.stays=stays.parquet", "data.static=[age,sofa]"


@pytest.mark.parametrize(
    "keys",
    [
        ("model=logistic", "scenario=final"),
        (
            "holdout=North",
            "trainer.max_epochs=1",
            "data.measurements=hours.parquet",
            "data.hours=24",
        ),
    ],
    ids=["flat and corrected", "hourly"],
)
def test_it_returns_what_predict_writes(command, keys):
    STAYS.rename(columns={"site": "unit"}).to_parquet("stays.parquet")
    HOURS.to_parquet("hours.parquet")
    hourly = ["data.hourly=[heart_rate,lactate]"] if "data.hours=24" in keys else []
    run = command("train", *DATA, "data.columns.site=unit", *keys, *hourly).out
    written = command("predict", f"run={run}").predictions()
    found = load_model(run).predict(pd.read_parquet("stays.parquet"), HOURS)
    pd.testing.assert_frame_equal(found, written)
    assert found["score"].nunique() > 100


def test_it_refuses_what_predict_refuses(command, monkeypatch, request):
    STAYS.to_parquet("stays.parquet")
    model = load_model(command("train", *DATA, "model=logistic", "holdout=North").out)
    with pytest.raises(UserError, match="sofa"):
        model.predict(STAYS.drop(columns="sofa"))
    assert model.predict(STAYS.drop(columns="label"))["label"].isna().all()

    example = request.config.rootpath / "examples" / "own_network"
    monkeypatch.syspath_prepend(example)
    own = f"--config-dir={example / 'conf'}", "model=pooled", "trainer.max_epochs=1"
    run = command("train", *own, "data.sites=4", "data.stays=600").out
    with pytest.raises(UserError, match="trust"):
        load_model(run)
    assert load_model(run, trust=["pooled"]).model.spec.name == "pooled"
