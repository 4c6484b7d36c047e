"""Which rows are one patient's, by one rule for predictions and for cohorts.

Rows of one patient that pass for several make intervals too narrow, and put a patient on both sides
of a split. So a usual name is taken unasked, and a table without one is searched for repeats.
"""

from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ood_icu.config import PatientIds
from ood_icu.data.reading.input_table import TEXT_TYPES, InputTable
from ood_icu.errors import UserError


def _names(stems: str, endings: str) -> tuple[str, ...]:
    return tuple(map("".join, product(stems.split(), ("_", "", "."), endings.split())))


#: In order of preference. Letter case does not count, so `subjectid` is also `subjectId`.
PATIENT_COLUMNS = (
    "patient",
    *_names("patient subject person participant pat pt subj", "id no num number key"),
    *("mrn", "pat_mrn_id", "medical_record_number", "nhs_number", "empi", "uniquepid", "usubjid"),
)
#: An admission has one patient, so its id serves where the patient's is lacking.
ADMISSION_COLUMNS = (
    *_names("encounter hadm admission visit hospitalization", "id"),
    *("visit_occurrence_id", "patienthealthsystemstayid", "csn", "pat_enc_csn_id"),
)
ID_COLUMNS = (*PATIENT_COLUMNS, *ADMISSION_COLUMNS)
#: A column with fewer values than this holds no ids, and fewer shared ids show nothing.
MIN_IDS = 20
#: Rows repeat a patient if their outcomes differ at most this often, against rows that only lie
#: close to each other, and the shortfall is this many standard errors.
DISAGREEMENT, STANDARD_ERRORS = 0.5, 5
#: Repeats do no harm at a site where they are a smaller share of the rows.
HARMLESS = 0.05
#: How many rows are searched.
SEARCHED_ROWS = 50_000
#: Between a site's name and the id that it gave.
SITE_MARK = "\N{SECTION SIGN}"
#: One patient's ages differ by less than this. Where over `MISMATCHED` of the shared ids break that
#: rule or have two genders, they are not one patient's.
MOST_YEARS_APART, MISMATCHED = 15, 0.25
TRAITS = ("age", "gender")


def patient_column(table: InputTable) -> str | None:
    """The column with a usual name for patients' ids. One whose ids repeat comes first."""
    if table.reading.patient_ids == PatientIds.none:
        return None
    start = table.head(SEARCHED_ROWS)
    ids = {
        name: pc.count_distinct(start.column(name)).as_py() for name in ID_COLUMNS if name in start
    }
    # A `visit_id` may count each patient's visits from 1.
    names = [name for name in ids if name in PATIENT_COLUMNS or ids[name] >= MIN_IDS]
    repeated = [name for name in names if MIN_IDS <= ids[name] < len(start)]
    return table.spelled((repeated or names)[0]) if names else None


def refuse_unnamed_ids(others: InputTable, sites: NDArray, labels: NDArray, key: str) -> None:
    """Stop if one of `others`, the unread columns of the first rows, acts as an id of patients.

    `sites` are codes, `labels` are NaN for rows that are not used, and `key` names the ids.
    """
    others = others.head(SEARCHED_ROWS)
    for name in others.columns:
        ranks = _ranks(others.column(name))
        if not (ranks >= MIN_IDS - 1).any():  # it has too few values
            continue
        known = np.flatnonzero(~np.isnan(ranks + labels[: len(others)]))
        if _ties_share_outcomes(sites[known], ranks[known], labels[known]):
            name = others.spelled(name)
            raise UserError(
                f"{others.origin}: rows that share a value of {name!r} also share their outcome, "
                f"as one patient's do. If it is an id, set {key}={name}. If every row is another "
                "patient, set patient_ids=none."
            )


def refuse_copied_rows(
    origin: str, values: pd.DataFrame, sites: NDArray, labels: NDArray, key: str
) -> None:
    """Stop if rows have equal `values` and outcomes too often for that to be chance."""
    # The column with the most values varies fastest, so that neighbouring ranks are alike.
    order = sorted(values, key=lambda name: values[name].head(1000).nunique())
    ranks = values[order[0]].to_numpy()
    if len(order) > 1 or ranks.dtype != float:
        ranks = values.groupby(order, dropna=False).ngroup().to_numpy(float)
    ordered = np.sort(ranks)
    if (np.diff(ordered) == 0).sum() < MIN_IDS:
        return
    # Copies have equal ranks, so a search of the highest ranks keeps them together.
    rows = ranks >= ordered[~np.isnan(ordered)][-2 * SEARCHED_ROWS :][0]
    if _ties_share_outcomes(sites[rows], ranks[rows], labels[rows], copies=True):
        raise UserError(
            f"{origin} has many rows that are copies of each other, as a join or several rows for "
            f"each patient can leave. Keep one of each, or name the patients' ids with {key}. If "
            "every row is another patient, set patient_ids=none."
        )


def _ranks(column: pa.ChunkedArray) -> NDArray[np.float64]:
    """Numbers that sort as the values do. NaN where there is no value that could be an id."""
    if column.type in TEXT_TYPES:
        with suppress(pa.ArrowInvalid):
            column[:MIN_IDS].cast(pa.float64())  # Arrow is slow to fail, for each value in turn
            column = column.cast(pa.float64())
    is_fraction = pa.types.is_floating(column.type) and (column.to_numpy() % 1 > 0).any()
    is_number = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
    if is_fraction or not (is_number or column.type in TEXT_TYPES):
        return np.full(len(column), np.nan)
    codes = pd.factorize(pd.arrays.ArrowExtensionArray(column), sort=True)[0]
    return np.where(codes < 0, np.nan, codes)


def _ties_share_outcomes(
    sites: NDArray, ranks: NDArray, labels: NDArray, copies: bool = False
) -> bool:
    """Whether rows of one site and rank agree in outcome far more than rows of neighbouring ranks.

    A rounded risk, an age or a date of death says as much about the next value's rows as about its
    own. Only an id, or a copy, says more. With `copies`, counts that all share a factor count too.
    """
    rows = pd.DataFrame({"site": sites, "rank": ranks, "label": labels})
    cells = rows.groupby(["site", "rank"])["label"].agg(["size", "sum"])
    site = cells.index.codes[0]
    size, events = cells.to_numpy(float).T
    ids = np.bincount(site)
    is_searched = (ids >= MIN_IDS) & (ids < (1 - HARMLESS) * np.bincount(site, size))
    if not is_searched.any():
        return False
    if copies:
        factors = np.zeros(len(ids), int)
        np.gcd.at(factors, site, np.gcd(size.astype(int), events.astype(int)))
        if (is_searched & (factors > 1)).any():
            return True
    is_tied = (size > 1) & is_searched[site]
    # The chance that two rows of one cell differ in outcome, summed by site and then over all.
    chance = 2 * events * (size - events) / (size * (size - 1)).clip(1)
    within = np.bincount(site, np.where(is_tied, chance, 0))
    observed = np.append(within, within.sum())
    # Two steps away too, since a feature of two levels sets every nearest neighbour apart.
    expected = np.minimum(*(_disagreement(site, events / size, is_tied, step) for step in (1, 2)))
    is_clear = expected - observed > STANDARD_ERRORS * np.sqrt(expected)
    return bool((is_clear & (observed < DISAGREEMENT * expected)).any())


def _disagreement(site: NDArray, rate: NDArray, is_tied: NDArray, step: int) -> NDArray:
    """The summed chance that a tied cell's row differs in outcome from a row `step` cells away.

    The arrays have a value for each cell. The result has one for each site, and last their total.
    """
    chance = np.zeros(len(site))
    for shift in step, -step:
        neighbour = np.roll(rate, shift)
        is_counted = is_tied & (site == np.roll(site, shift))
        chance += np.where(is_counted, rate + neighbour - 2 * rate * neighbour, 0) / 2
    # Less one, since an outcome that is a cut of the values sets one pair apart at each site.
    by_site = (np.bincount(site, chance) - 1).clip(0)
    return np.append(by_site, by_site.sum())


def are_per_site(ids: pd.Series, stays: pd.DataFrame, setting: PatientIds | None) -> bool | None:
    """Whether one id at two sites is two patients. None if that matters and cannot be told.

    `stays` has `site`, and perhaps `age` and `gender`.
    """
    if setting:
        return setting == PatientIds.per_site
    codes, distinct = pd.factorize(ids)
    pairs = stays.filter(TRAITS).assign(site=pd.factorize(stays["site"])[0], id=codes)
    pairs = pairs[codes >= 0].drop_duplicates(["site", "id"])
    is_shared = pairs["id"].duplicated(keep=False)
    if is_shared.sum() < MIN_IDS:
        return False
    mismatched = _mismatched(pairs[is_shared])
    if mismatched is not None:
        return mismatched > MISMATCHED
    shares = is_shared.groupby(pairs["site"]).agg(["mean", "size"])
    if not ((shares["mean"] > 0.5) & (shares["size"] >= MIN_IDS)).any():
        return False
    numbers = pd.to_numeric(distinct.str.extract("([0-9]{1,15})$", expand=False)).to_numpy(float)
    by_site = pd.Series(numbers[pairs["id"]], pairs.index).groupby(pairs["site"])
    # Whether each site counts from 1, allowing for the patients who were left out.
    return True if (by_site.max() <= 2 * by_site.size() + MIN_IDS).all() else None


def _mismatched(shared: pd.DataFrame) -> float | None:
    """The share of ids whose ages or genders cannot be one patient's. None if too few have any."""
    by_id = shared.groupby("id")
    signs = []
    if "gender" in shared and shared["gender"].nunique() > 1:
        signs.append((by_id["gender"].nunique() > 1)[by_id["gender"].count() > 1])
    if "age" in shared and shared["age"].dtype == float and shared["age"].std() > 10:
        apart = by_id["age"].max() - by_id["age"].min()
        signs.append((apart > MOST_YEARS_APART)[by_id["age"].count() > 1])
    shares = [float(sign.mean()) for sign in signs if len(sign) >= MIN_IDS / 2]
    return max(shares, default=None)


def with_sites(ids: pd.Series, sites: pd.Series) -> pd.Series:
    """The ids, made distinct across sites by their site's name."""
    return sites + SITE_MARK + ids


def without_sites(ids: pd.Series) -> pd.Series:
    """A cohort's ids of patients as its table spelled them, undoing `with_sites`."""
    return ids.str.replace(f"^.*{SITE_MARK}", "", regex=True)
