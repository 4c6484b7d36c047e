"""figures/, and the paper's tables in it."""

import shutil
import subprocess
from xml.etree import ElementTree

import pandas as pd
import pytest

from ood_icu.reporting.export import escape

pytestmark = pytest.mark.slow
FIGURES = """
    funnel observed_expected forest paired_differences local_curve calibration suppl1_correlations
    suppl2_test_set suppl3_groups suppl4_ranking suppl5_splits rivals subgroups remedies transfer
    calibration_curve
"""
TABLES = """
    pooled sites scenarios local_data table1 table2 seed_runs appendix_d3 table_suppl4 attrition
    rivals subgroups remedies causes characteristics calibration_curve model_differences
"""


def exported(folder, name):
    return pd.read_csv(folder.path / "figures" / f"{name}.csv", dtype={"environment": str})


def texts(path):
    return [node.text for node in ElementTree.parse(path).findall(".//{*}text")]


def test_each_figure_and_table_comes_in_two_forms_that_say_simulated(studied):
    figures = studied.path / "figures"
    expected = {f"{name}.{kind}" for name in FIGURES.split() for kind in ("svg", "pdf")}
    expected |= {f"{name}.{kind}" for name in TABLES.split() for kind in ("csv", "tex")}
    assert {path.name for path in figures.iterdir()} == expected
    for name in FIGURES.split():
        assert "Simulated data" in texts(figures / f"{name}.svg")
        assert (figures / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    for name in TABLES.split():
        assert exported(studied, name)["simulated"].all()
        assert "The data is simulated." in (figures / f"{name}.tex").read_text()


@pytest.mark.parametrize(
    ("name", "column", "model", "sampling", "published"),
    [
        ("table1", "imbalanced", "large", "imbalanced", [0.71, 0.72, 0.71]),
        ("table1", "resampled", "large", "resampled", [0.68, 0.69, 0.67]),
        ("table2", "small", "small", "resampled", [0.73, 0.72, 0.70]),
        ("table2", "large", "large", "resampled", [0.68, 0.69, 0.67]),
    ],
)
def test_tables_1_and_2_are_means_over_seeds(studied, name, column, model, sampling, published):
    table, runs = exported(studied, name), studied.table("scenarios")
    runs = runs[(runs["model"] == model) & (runs["sampling"] == sampling)]
    means = runs.groupby(["split", "scenario"])["auroc"].mean()
    rows = [
        (s, scenario) for s in ("loho", "appendix_a1") for scenario in ("erm", "merged", "ermid")
    ]
    assert list(zip(table["split"], table["scenario"], strict=True)) == rows
    assert list(table[column]) == pytest.approx(list(means[rows]))
    assert list(table[f"published_{column}"]) == published * 2


def test_seed_runs_hold_each_seed_and_their_spread(studied):
    table = exported(studied, "seed_runs").set_index(["split", "model", "sampling", "scenario"])
    runs = studied.table("scenarios").query("seed == 1").set_index(table.index.names)
    assert len(table) == 24
    assert list(table["seed_1"]) == pytest.approx(list(runs.loc[table.index, "auroc"]))
    assert list(table["auroc_sd"]) == pytest.approx(list(table[["seed_0", "seed_1"]].std(axis=1)))


def test_appendix_d3_has_its_four_comparisons(studied):
    table = exported(studied, "appendix_d3").set_index("split")
    means = studied.table("scenarios").groupby(["split", "scenario"])["auroc"].mean().unstack()
    assert list(table.index) == ["oldest_deciles", "youngest_decile", "young_women", "old_women"]
    pd.testing.assert_frame_equal(table[means.columns], means.loc[table.index], check_names=False)


def test_site_names_stay_text_in_figures_and_spreadsheets(studied, odd_names):
    for name in ("calibration", "suppl4_ranking"):
        path = studied.path / "figures" / f"{name}.svg"
        assert not ElementTree.parse(path).findall(".//{*}script")
        assert all(any(text.startswith(site[:12]) for text in texts(path)) for site in odd_names)
    names = set(exported(studied, "sites")["environment"])
    assert names == set(odd_names) - {"=1+1"} | {"'=1+1"}


def test_latex_specials_are_escaped():
    assert escape(r"\x{50%} $a_b$ & #1") == r"\textbackslash{}x\{50\%\} \$a\_b\$ \& \#1"
    assert escape("[a]--b\n") == "{[}a{]}-{}-b "


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
def test_the_tables_and_figures_compile(studied, audited, tmp_path):
    body = [rf"\input{{{path}}}" for f in (studied, audited) for path in f.path.glob("*/*.tex")]
    body += [rf"\includegraphics[width=5cm]{{{path}}}" for path in studied.path.glob("*/*.pdf")]
    (tmp_path / "paper.tex").write_text(
        "\n".join([r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}", *body])
        + r"\end{document}"
    )
    arguments = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Float too large" not in done.stdout
