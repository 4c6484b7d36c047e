"""A user's table, written again with one more column and with nothing else changed."""

import gzip
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ood_icu.config import ParseOptions
from ood_icu.data.reading.delimited import csv_blocks, read_csv_header
from ood_icu.data.reading.formats import Frame, is_parquet, parquet_files, partition_values
from ood_icu.data.reading.input_table import InputTable
from ood_icu.data.reading.names import as_whole_numbers, column_key
from ood_icu.data.reading.scan import TableSource, naming_damage, read_table
from ood_icu.data.reading.spreadsheets import SPREADSHEETS
from ood_icu.data.reading.statistical import STATISTICAL
from ood_icu.store import files

STEM = "predictions"


class UsersTable:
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
            with naming_damage(path):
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
        line_end = "\n" if "\n" in text else "\r"
        lines = text.split(line_end)

        fields = self._fields_by_line(read, values, header.separator)
        fields[header.line] = name
        # Where the rows end with a separator and the header does not, it gets one too.
        if header.names[-1] == "" and not lines[header.line - 1].rstrip().endswith(
            header.separator
        ):
            fields[header.line] = header.separator + name
        for number, field in fields.items():
            line = lines[number - 1]
            content = line.removesuffix("\r")
            if content:
                lines[number - 1] = f"{content}{header.separator}{field}{line[len(content) :]}"
        return line_end.join(lines).encode(self._reading.encoding, "surrogateescape")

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
