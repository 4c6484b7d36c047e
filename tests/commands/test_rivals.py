import pytest
from pytest import approx

TINY = "data.sites=4", "data.stays=2000", "model=logistic", "study.seeds=[0]"


@pytest.mark.slow
def test_a_studys_rival_is_left_out_of_each_site_as_its_own_model_is(command):
    study = command("study", *TINY, "study.scenarios=[erm]", "study.rivals=[lightgbm]")
    alone = command("loho", *TINY[:2], "model=lightgbm").csv("ranking").set_index("environment")
    rivals = study.csv("rivals").set_index("environment")
    assert dict(rivals["rival_auroc"].drop("all")) == approx(dict(alone["auroc"]))
    assert "logistic's AUROC less lightgbm's" in " ".join(study.stdout.split())
    assert set(study.csv("subgroups")["by"]) == {"age", "gender"}


def test_a_model_is_no_rival_of_itself(command):
    assert "the model itself" in command("study", *TINY, "study.rivals=[logistic]", status=1).stderr
