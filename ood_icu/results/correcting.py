"""Applying a finished run's corrections to a user's table, and writing it with a new column."""

import gzip
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ood_icu.audit.decision import Decisions, apply_decisions
from ood_icu.commands import check_keys
from ood_icu.config import Columns, ParseOptions, Scale
from ood_icu.data.predictions.site_column import likely_sites
from ood_icu.data.reading.delimited import csv_blocks, read_csv_header
from ood_icu.data.reading.formats import (
    SPREADSHEETS,
    STATISTICAL,
    Frame,
    is_parquet,
    parquet_files,
    partition_values,
)
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.names import as_whole_numbers, column_key, other_columns
from ood_icu.data.reading.outcomes import read_log_odds, read_scores
from ood_icu.data.reading.scan import (
    TableSource,
    read_first_block,
    read_table,
    refusing_damaged_file,
)
from ood_icu.errors import UserError
from ood_icu.questions.findings import Findings
from ood_icu.store import files

COLUMN = "corrected_score"


def correct_frame(run: Findings, frame: pd.DataFrame, keys: Mapping[str, Any]) -> pd.DataFrame:
    """A copy of `frame` with the corrected scores, for `Result.correct`."""
    table, corrected = Corrector(run, keys).apply(Frame(frame, "The DataFrame"))
    if warning := run.facts.get("outdated_corrections"):
        warnings.warn(warning, stacklevel=3)
    scores = np.full(len(frame), np.nan)
    scores[table.rows] = corrected[COLUMN]
    return frame.assign(**{COLUMN: scores})


class Corrector:
    """Applies a run's decisions to a table, read as the run read its own unless `keys` differ."""

    def __init__(self, run: Findings, keys: Mapping[str, Any]) -> None:
        self._decisions = _decisions_of(run)
        self._facts = run.facts
        config, keys = run.facts["config"], dict(keys)
        named_columns = dict(keys.pop("columns", {}))
        named_columns |= {role: keys.pop(role) for role in ("site", "score") if role in keys}
        check_keys("correct", [*keys.items(), ("columns", named_columns)])
        self._user_keys = keys | named_columns
        self._run_columns = Columns.of(config.get("columns"))
        columns = replace(self._run_columns, **named_columns)
        self.reading = ParseOptions.among(config.get("reading", {}) | keys)
        # Whether each correction is for a fold: the model that was trained without one site.
        self._has_folds = "selection" in run.facts.get("ranking", {})
        self._score = columns.scores[0]
        self._site = "environment" if self._has_folds else columns.site
        self._within = keys.get("within", config.get("within"))

    @property
    def columns(self) -> list[str]:
        """The columns that are read if the table has them. The first, the scores, must be there."""
        return [name for name in (self._score, self._site, self._within, "fold") if name]

    def apply(self, source: TableSource) -> tuple[InputTable, pd.DataFrame]:
        """The rows that were read from `source`, and what `apply_decisions` gives for them."""
        table = read_table(source, self.columns[:1], self.columns[1:], self.reading)
        if COLUMN in map(column_key, table.header):
            raise UserError(f"{table.origin} already has a column {COLUMN}. Rename or remove it.")
        if self._has_folds and "fold" not in table:
            raise UserError(
                "That run's corrections are each for the model that left one site out, and would "
                "overshoot on any other. Train scenario=final, whose predict applies its own."
            )
        sites, within = self._sites(source, table), self._within
        if within and self._user_keys.get("within") and within not in table:
            raise UserError(f"{table.origin} has no column {within!r}. Set within to its own.")
        regions = table.names(within) if within and within in table else None
        risks = self._risks(table, sites)
        log_odds = read_log_odds(table, self._score)
        corrected = apply_decisions(self._decisions, risks, sites, regions, log_odds)
        if self._has_folds:  # a fold's correction is for the site that it left out
            is_left_out = (table.text("fold") == sites).to_numpy()
            corrected[COLUMN] = corrected[COLUMN].where(is_left_out)
        return table, corrected

    def _sites(self, source: TableSource, table: InputTable) -> pd.Series:
        """Each row's site. With no column of sites, the run's only site, or else null."""
        if self._site and self._site in table:
            return table.names(self._site)
        names = list(self._decisions.sites)
        if self._site and len(names) > 1:
            raise UserError(
                f"{table.origin} has no column {self._site!r}. Name its own with columns.site. If "
                "all its rows are from a site that the run never saw, set columns.site=null."
            )
        is_said_to_be_one_site = "site" in self._user_keys and not self._user_keys["site"]
        if len(names) == 1 and not is_said_to_be_one_site:
            self._refuse_several_sites(source, table, names[0])
        return pd.Series(names[0] if len(names) == 1 else None, range(len(table)), dtype="str")

    def _refuse_several_sites(self, source: TableSource, table: InputTable, only_site: str) -> None:
        """Refuse a table that seems to hold several sites: all would get one site's correction."""
        others = read_first_block(source, table, other_columns(table.header, table.columns))
        seen_before = self._facts.get("read", {}).get("unread", ())
        for name in likely_sites(others, len(table), not_these=seen_before):
            if others.names(name).nunique() > 1:
                raise UserError(
                    f"That run's correction is for {only_site} alone, and {table.origin} may hold "
                    f"several sites, in {table.spelled(name)!r}. Name their column with "
                    "columns.site. If every row is from that site, set columns.site=null."
                )

    def _risks(self, table: InputTable, sites: pd.Series) -> NDArray[np.float64]:
        """The scores, which must be those of the run's own model and on its scale."""
        score = self._score
        run_score, *rivals = self._run_columns.scores
        if column_key(score) in map(column_key, {*rivals, "raw_score"} - {run_score}):
            raise UserError(
                f"That run's corrections are for {run_score!r}, and {score!r} is another score. "
                f"Audit that one first, with columns.score={score}."
            )
        if self.reading.scale in (Scale.logit, Scale.percent) and "scale" not in self._user_keys:
            numbers = table.readings(score)
            written = pd.Series(numbers.values[~numbers.percent]).dropna()
            if len(written) and written.between(0, 1).all():
                raise UserError(
                    f"That run read its scores with scale={self.reading.scale}, and these all lie "
                    "from 0 to 1. Say what they are with scale, such as scale=probability."
                )
        risks = read_scores(table, score, sites)
        table.refuse(score, (risks < 0) | (risks > 1), "is no risk. Say what it is with scale.")
        return risks


def _decisions_of(run: Findings) -> Decisions:
    if not run.facts.get("ranking", {}).get("probabilities", True):
        raise UserError("That run judged scores that are not risks, which have no correction.")
    if run.decisions is None or run.facts["format_version"] < 3:
        raise UserError(
            "That run holds no corrections. Give a folder of audit or of train scenario=final. If "
            "an earlier release wrote it, run its command again."
        )
    return run.decisions


STEM = "predictions"


class ExtendedTable:
    """A user's file, or folder of Parquet files, to be written again with one more column.

    Parquet stays Parquet and CSV stays CSV. Any other format becomes CSV, as its cells show.
    `source` is what to read its columns from.
    """

    def __init__(self, path: Path, columns: Sequence[str], reading: ParseOptions) -> None:
        """The header is recognised by `columns`. The first is the scores, which must be there."""
        self.path = path
        self._reading = reading
        self._score = columns[0]
        self._read_arguments = columns[:1], columns[1:], reading
        # All the table's columns. None for CSV, whose text is copied.
        self._whole: pa.Table | pd.DataFrame | None = None
        if path.suffix.lower() in (*SPREADSHEETS, *STATISTICAL):
            self._whole = _as_shown(read_table(path, *self._read_arguments))
        elif path.is_dir() or (path.is_file() and is_parquet(path)):
            read_table(path, *self._read_arguments)  # to refuse what cannot be read
            with refusing_damaged_file(path):
                self._whole = _whole_parquet(path)
        self.source: TableSource = path if self._whole is None else Frame(self._whole, str(path))

    def writer(self, name: str, read: InputTable, values: NDArray) -> Callable[[Path], None]:
        """A function that writes the table into a folder, with `values` for the rows of `read`."""
        whole = self._whole
        if whole is None:
            content = self._csv_with(name, read, values)
            return lambda folder: files.write_bytes(folder / f"{STEM}.csv", content, private=True)
        column = np.full(len(whole), np.nan)
        column[read.rows] = values
        if isinstance(whole, pd.DataFrame):
            frame = whole.assign(**{name: column})
            return lambda folder: files.write_csv(folder / f"{STEM}.csv", frame, private=True)

        def write_parquet(folder: Path) -> None:
            table = whole.append_column(name, pa.array(column, from_pandas=True))
            with files.atomic(folder / f"{STEM}.parquet", private=True) as draft:
                pq.write_table(table, draft, write_page_checksum=True)

        return write_parquet

    def _csv_with(self, name: str, read: InputTable, values: NDArray) -> bytes:
        """The CSV file's own lines, each with one more field."""
        header = read_csv_header(self.path, *self._read_arguments)
        open_file = gzip.open if self.path.suffix.lower() == ".gz" else open
        with open_file(self.path, "rb") as file:
            text = file.read().decode(self._reading.encoding, "surrogateescape")
        lines = io.StringIO(text, newline="").readlines()  # as the reader counts them

        fields = self._fields_by_line(read, values, header.separator)
        fields[header.line] = name
        # Where the rows end with a separator and the header does not, it gets one too.
        if header.names[-1] == "" and not lines[header.line - 1].rstrip().endswith(
            header.separator
        ):
            fields[header.line] = header.separator + name
        for number, field in fields.items():
            line = lines[number - 1]
            content = line.rstrip("\r\n")
            if content:
                lines[number - 1] = f"{content}{header.separator}{field}{line[len(content) :]}"
        return "".join(lines).encode(self._reading.encoding, "surrogateescape")

    def _fields_by_line(self, read: InputTable, values: NDArray, separator: str) -> dict[int, str]:
        """Each row's new field by the number of its line. It is empty if the row was not read."""
        fields = ["" if math.isnan(value) else repr(value) for value in values.tolist()]
        _, written_scores = read.distinct(self._score)
        if separator != "," and written_scores.str.contains(",").any():  # a decimal comma
            fields = [field.replace(".", ",") for field in fields]
        blocks = csv_blocks(self.path, *self._read_arguments)
        all_rows = np.concatenate([parse().rows for parse, _ in blocks]).tolist()
        return dict.fromkeys(all_rows, "") | dict(zip(read.rows.tolist(), fields, strict=True))


def _whole_parquet(path: Path) -> pa.Table:
    """Every column of a Parquet file or folder, with the columns that its paths encode."""
    shards = []
    for shard in parquet_files(path) if path.is_dir() else [path]:
        with pq.ParquetFile(shard) as file:
            table = file.read()
        for name, value in partition_values(shard, path).items():
            if name not in table.column_names:
                table = table.append_column(name, pa.repeat(value, len(table)))
        shards.append(table)
    return pa.concat_tables(shards, promote_options="permissive")


def _as_shown(table: InputTable) -> pd.DataFrame:
    """Every column of a workbook or a statistical program's file, with words for labelled codes."""
    assert table.whole is not None
    frame = table.whole.reset_index(drop=True)
    for place, name in enumerate(frame.columns):
        if labels := table.value_labels.get(column_key(name)):
            codes = as_whole_numbers(frame.iloc[:, place].astype("str"))
            frame.isetitem(place, codes.map(labels).fillna(codes))
    return frame
