import pandas as pd
import pytest

TINY = ("data.sites=4", "data.stays=400", "trainer.max_epochs=1")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train data=physionet2012 data.root=nowhere", "nowhere is not a folder"),
        ("train trainer.epochs=3", "Unknown key trainer.epochs"),
        ("train +colour=red", "Unknown key colour"),
        ("train +data.colour=red", "Unknown key data.colour"),
        ("train +model.colour=red", "colour"),
        ("train model=huge", "Choose from: large, lightgbm, logistic"),
        ("train seed=one", "seed is one. It should be a valid integer."),
        ("train seed=-1", "seed is -1"),
        ("train trainer.accelerator=tpu", "trainer.accelerator is tpu"),
        ("train model.hidden=0", "Cannot build model small"),
        ("train model.hidden=wide", "Cannot build model small"),
        ("train model._target_=no.such.Net", "Cannot import model no.such.Net"),
        ("train holdout=H9", "Unknown environment: H9. Choose from: H1, H2, H3, H4"),
        ("train holdout=Hôpital", "Quote a value"),
        ("train holdout=1.10", "Quote it twice"),
        ("train holdout=H1,H2", "-m"),
        ("train holdout=H1 split.test=[H2]", "only one of"),
        ("train split.test=[H1,H2] split.val=[H2]", "overlap in H2"),
        ("train split.test=[H1,H2,H3,H4]", "no training stays"),
        ("train split.file=nothing.yaml", "Cannot read split.file"),
        ("train environment=region", "no default split"),
        ("train environment.min_stays=1000", "Lower environment.min_stays"),
        ("train model.learning_rate=1e38", "loss turned NaN"),
        ("train scenario=[erm,ermid]", "takes one choice"),
        ("train scenario=ermid algorithm=irm", "two training environments"),
        ("train model=logistic algorithm=irm", "is not one"),
        ("train data.stays=100", "50 or more a site"),
        ("train model.hidden=100000", "the limit is 100,000,000"),
        ("train columns.label=died", "data.columns.label"),
        ("train trainer.patients=3", "Did you mean trainer.patience?"),
        ("train max_epochs=3", "Did you mean trainer.max_epochs?"),
        ("train +trainer.gradient_clip=1", "Did you mean gradient_clip_val?"),
        ("train +trainer.devices=2", "one device"),
        ("train tolerance.auroc=0.1", "It is a key of audit, study, loho"),
        ("train missing=[-1]", "Use data=table"),
        ("train model=lightgbm +model.parameters.num_leafs=3", "Did you mean num_lea"),
        ("train model=logistic +model.batch_size=3", "batch_size"),
        ("train model=logistic loss=weighted", "loss has no effect"),
        ("train model=sklearn +model.trees=3", "trees"),
        ("train +optimizer.lr=0.1", "model.learning_rate"),
        ("train +optimizer.momentum=0.1", "Cannot build the optimizer"),
        ("train loss=weighted loss.weight=3", "Give balanced"),
        ("train algorithm=irm +loss.label_smoothing=0.1", "defined on cross-entropy"),
        ("train +callbacks.mine._target_=no.Such", "Cannot import no.Such"),
        ("train +callbacks.mine.patience=3", "names no class"),
        ("train tune.learning_rate=[1,2]", "add it with +tune.learning_rate"),
        ("train +tune.colour=[1,2]", "colour"),
        ("train scenario=final holdout=H1", "tests on none"),
        ("study study.scenarios=[erm,final]", "Use train"),
        ("study predictions=scores.csv", "Use audit"),
        ("audit environment=region", "columns.site"),
        ("predict task=long_stay", "brings its own"),
        ("prepare model=large", "It is a key of study, loho, train"),
        ("loho holdout=H1", "Use train"),
        ("loho shard.count=2", "shard.index"),
        ("study scenario=ermid", "study.scenarios=["),
        ("study study.scenarios=[erm,nothing]", "study.scenarios holds nothing. Choose from: erm,"),
        ("study study.models=[huge]", "huge"),
        ("study study.models=[lightgbm] study.scenarios=[finetune]", "Use recalibrate"),
        ("study study.seeds=[]", "study.seeds is empty"),
        ("predict run=nowhere", "has no run.json"),
        ("predict", "run=DIR"),
        ("audit predictions=a.csv selection=nonsense", "Choose from: independent, paper"),
        ("audit predictions=a.csv accept=[nothing]", "It is a key of study, loho, train"),
        ("audit summaries=sent threshold=0.2", "gives such keys to summarise"),
        ("loho split={test:[H1]}", "Use train"),
        ("report run=. trainer.threads=0", "trainer.threads is 0"),
        ("audit", "predictions=FILE"),
    ],
)
def test_bad_input_gets_one_short_message_and_leaves_nothing(command, line, message):
    name, *arguments = line.split()
    trains = name in ("train", "loho", "study")
    failed = command(name, *(TINY if trains and "data=" not in line else []), *arguments, status=1)
    error = failed.stderr[failed.stderr.index("Error: ") :]
    assert message in error
    assert error.count("\n") == 1
    assert len(error) < 300
    assert not failed.out.exists()


@pytest.mark.slow
def test_training_stays_of_one_class(command):
    cohort = command("prepare", *TINY[:2]).out
    stays = pd.read_parquet(cohort / "stays.parquet")
    stays.assign(label=stays["label"].where(stays["site"] == "H1", 0)).to_parquet(
        cohort / "stays.parquet"
    )
    data = "data=table", f"data.root={cohort}", "trainer.max_epochs=1"
    assert (
        "training stays all have label 0" in command("train", *data, "holdout=H1", status=1).stderr
    )

    # In a sweep that fold is named, and the others finish.
    sweep = command("loho", *data, status=1)
    assert "fold H1 failed. Its" in sweep.stderr
    assert sweep.csv("models")["failure"].notna().tolist() == [True, False, False, False]
    ranking = sweep.csv("ranking").set_index("environment")
    assert ranking["p_rank"].isna().all()
    assert "fold failed" in ranking.loc["H1", "reason"]
    assert "no events" in ranking.loc["H2", "reason"]


@pytest.mark.slow
def test_a_multirun_shows_every_failure_and_finishes_the_rest(command):
    sweep = command("train", "-m", *TINY, "holdout=X,H1,Y", status=1)
    assert sweep.stderr.count("Error: Unknown environment") == 2
    assert "Not every job" in sweep.stderr
    assert [path.parent.name for path in sweep.out.glob("*/metrics.json")] == ["1"]


@pytest.mark.slow
def test_results_of_another_config_are_never_overwritten(command, tmp_path):
    first = command("train", *TINY, out="same")
    before = {path: path.read_bytes() for path in first.out.rglob("*.*") if path.is_file()}
    assert "different seed" in command("train", *TINY, "seed=1", out="same", status=1).stderr
    assert "different command" in command("prepare", *TINY[:2], out="same", status=1).stderr
    assert before == {path: path.read_bytes() for path in before}
    command("train", *TINY, "trainer.width=1", "trainer.accelerator=cpu", out="same")

    command("train", *TINY, "store=shared/store", out="shared")

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "metrics.json").write_text("precious")
    assert "could overwrite" in command("train", *TINY, out="mine", status=1).stderr
    assert (tmp_path / "mine" / "metrics.json").read_text() == "precious"
