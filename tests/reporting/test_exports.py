"""figures/, and the paper's tables in it."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from benchmarks.simulated import hourly
from ood_icu import validate
from ood_icu.data.sample import sample_tables
from ood_icu.drawing.latex import escape
from ood_icu.questions.findings import Findings
from ood_icu.reporting.cohort import coefficients
from ood_icu.reporting.scenarios import scenarios

pytestmark = pytest.mark.slow
RUNS = "studied", "audited", "monitored", "alarmed"
POINTS_PER_CM = 72 / 2.54
#: A4 with a text 16 cm wide. It logs the natural width of each table, before any shrinking.
PREAMBLE = r"""
\documentclass[a4paper]{article}
\usepackage{booktabs,graphicx}
\setlength{\textwidth}{16cm}
\setlength{\textheight}{24.7cm}
\renewcommand{\resizebox}[3]{\sbox0{#3}\typeout{table width \the\wd0}\usebox0}
\begin{document}
"""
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


def sheets(folder, name):
    figures = folder.path / "figures"
    return [figures / f"{name}.svg", *figures.glob(f"{name}_[0-9]*.svg")]


def font_sizes(node, inherited=None):
    """Of each text in an SVG, in its own pixels."""
    size = node.get("font-size", inherited)
    if node.tag.endswith("}text") and "".join(node.itertext()).strip():
        yield float(size.removesuffix("px"))
    for child in node:
        yield from font_sizes(child, size)


@pytest.fixture(scope="module")
def monitored(tmp_path_factory):
    result = validate(sample_tables()["scores"], time="admitted", monitor=36, outcome="death")
    return result.save(tmp_path_factory.mktemp("monitored"))


@pytest.fixture(scope="module")
def alarmed(tmp_path_factory):
    rows = hourly.hourly(np.random.default_rng(0), np.array([500, 400]))
    result = validate(rows, **hourly.KEYS, threshold=[0.1, 0.15, 0.2], alarms={"budget": 20})
    return result.save(tmp_path_factory.mktemp("alarmed"))


@pytest.mark.parametrize("run", RUNS)
def test_a_sheet_set_16_cm_wide_has_text_of_8_pt_and_fits_a4(request, run):
    paths = list((request.getfixturevalue(run).path / "figures").glob("*.svg"))
    assert len(paths) >= 5
    for path in paths:
        sheet = ElementTree.parse(path).getroot()
        points_per_pixel = 16 * POINTS_PER_CM / float(sheet.get("width"))
        assert min(font_sizes(sheet)) * points_per_pixel >= 8, path.name
        assert float(sheet.get("height")) * points_per_pixel <= 24.7 * POINTS_PER_CM, path.name


def test_each_figure_has_its_title_and_caption_in_a_file(audited):
    assert len(audited.figures) == 6
    for name, figure in audited.figures.items():
        caption = (audited.path / "figures" / f"{name}.caption.txt").read_text("utf-8")
        assert caption.startswith(figure.title)
        assert caption.endswith(f" {figure.caption}\n")


def test_a_forest_of_many_sites_names_them_and_marks_their_flags(audited):
    paths = sheets(audited, "forest")
    said = [text for path in paths for text in texts(path)]
    sites = audited.findings.sites
    assert len(paths) > 1
    assert len(set(said) & set(sites["environment"])) == 120
    assert set(sites.loc[sites["flagged"], "environment"]) <= set(said)
    assert "Flagged" in said


def test_a_wide_table_goes_on_in_parts_that_each_name_their_rows(audited):
    text = (audited.path / "figures" / "sites.tex").read_text()
    parts = re.findall(r"\\toprule\n(.*?)\n\\midrule\n(.*?)\\bottomrule", text, re.DOTALL)
    rows_by_heading = {}
    for heading, body in parts:
        rows_by_heading.setdefault(heading, []).extend(body.splitlines())
    assert len(rows_by_heading) > 1
    for rows in rows_by_heading.values():
        names = [row.partition(" & ")[0] for row in rows]
        assert sorted(names) == sorted(map(escape, audited.sites["environment"]))


def test_the_patients_table_has_units_counts_and_the_outcome(studied):
    cells = exported(studied, "characteristics").set_index("characteristic")["all"]
    stays, events = studied.sites[["stays", "events"]].sum()
    assert cells.iloc[0] == f"{stays:,}"
    assert cells.index[1] == "Death"
    assert cells.iloc[1] == f"{events:,} ({events / stays:.0%})"
    assert re.fullmatch(r"[\d.]+ ± [\d.]+", cells["Age, years"])
    assert re.fullmatch(r"[\d,]+ \(\d+%\)", cells["Gender: female"])


def test_the_equation_names_its_inputs_and_gives_only_limits_that_can_be_reached():
    rows = pd.DataFrame(
        {
            "feature": ["age", "RSBP", "RDEF1=C"],
            "valid_low": [0, None, None],
            "valid_high": [120, None, None],
            "clip_low": [-200, 20, None],
            "clip_high": [300, 400, None],
        }
    )
    rows = rows.assign(coefficient=0.1, imputed=1.0, models=1)
    shown = coefficients(Findings({}, {"coefficients": rows})).data
    assert list(shown["input"]) == [
        "Age, years",
        "Systolic BP, mmHg",
        "Face deficit: cannot be assessed",
    ]
    assert shown[["clip_low", "clip_high"]].dropna(how="all").to_numpy().tolist() == [[20, 400]]


def test_table_1_defines_its_rows_and_says_whose_stays_it_tests(studied):
    text = (studied.path / "figures" / "table1.tex").read_text("utf-8")
    for scenario in "ERM", "ERMMerged", "ERMID":
        assert f" {scenario} trains on " in text
    for split in "loho", "appendix_a1":
        stays = studied.table("comparisons").query("split == @split")["test_stays"].iloc[0]
        assert f"split tests {stays:,} stays" in text
        assert all(escape(site) in text for site in studied.facts["splits"][split]["test"])


def test_each_change_among_the_scenarios_names_its_baseline(studied):
    erm = studied.table("comparisons").query("split == 'loho' and scenario == 'erm'").iloc[[0]]
    matched = erm.assign(algorithm="erm_matched", baseline="erm", within_delta=-0.07)
    irm = erm.assign(algorithm="irm", baseline="erm_matched", within_delta=-0.015)
    table = scenarios(Findings(studied.facts, {"comparisons": pd.concat([erm, matched, irm])}))
    place = [column.label for column in table.shown].index("Baseline")
    baselines = {row[0].text: row[place].text for row in table.rows}
    assert baselines == {"ERM": "", "ERM, same batches": "ERM", "IRM": "ERM, same batches"}


def test_each_figure_and_table_comes_in_two_forms_that_say_simulated(studied):
    figures = studied.path / "figures"
    expected = {f"{name}.{kind}" for name in FIGURES.split() for kind in ("svg", "pdf")}
    expected |= {f"{name}.{kind}" for name in TABLES.split() for kind in ("csv", "tex")}
    expected |= {f"{name}.caption.txt" for name in FIGURES.split()}
    assert {re.sub(r"_\d+\.", ".", path.name) for path in figures.iterdir()} == expected
    for sheet in figures.glob("*.svg"):
        assert "Simulated data" in texts(sheet)
        assert sheet.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    for name in FIGURES.split():
        assert (figures / f"{name}.caption.txt").read_text().endswith("The data is simulated.\n")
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
def test_the_tables_and_figures_compile_and_no_table_is_shrunk(request, studied, tmp_path):
    folders = [request.getfixturevalue(run) for run in RUNS]
    tables = [path for folder in folders for path in folder.path.glob("*/*.tex")]
    body = [rf"\input{{{path}}}\clearpage" for path in tables]
    body += [rf"\includegraphics[width=5cm]{{{path}}}" for path in studied.path.glob("*/*.pdf")]
    (tmp_path / "paper.tex").write_text("\n".join([PREAMBLE, *body, r"\end{document}"]))
    arguments = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Float too large" not in done.stdout
    names = [path.name for path in tables for _ in re.findall("resizebox", path.read_text())]
    widths = map(float, re.findall(r"table width ([\d.]+)pt", done.stdout))
    too_wide = [pair for pair in zip(names, widths, strict=True) if pair[1] > 16 * 72.27 / 2.54]
    assert too_wide == []
