"""A user's table, written again with one more column and with nothing else changed."""

import gzip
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
    """A file, or a folder of Parquet files. `source` is what to read its columns from.

    Parquet stays Parquet and CSV stays CSV. Any other format becomes CSV, as its cells show.
    """

    def __init__(self, path: Path, columns: Sequence[str], reading: ParseOptions) -> None:
        """`columns` are those by which its header is known. It must have the first."""
        self.path, self._reading = path, reading
        self._wanted = columns[:1], columns[1:]
        self._whole: pa.Table | pd.DataFrame | None = None
        if path.suffix.lower() in (*SPREADSHEETS, *STATISTICAL):
            self._whole = _as_shown(read_table(path, *self._wanted, reading))
        elif path.is_dir() or (path.is_file() and is_parquet(path)):
            read_table(path, *self._wanted, reading)  # it refuses what cannot be read
            with naming_damage(path):
                self._whole = _whole_parquet(path)
        self.source: TableSource = path if self._whole is None else Frame(self._whole, str(path))

    def writer(self, name: str, read: InputTable, values: NDArray) -> Callable[[Path], None]:
        """A function that writes it into a folder, with a value for each of the rows `read`."""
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
        """The file's own lines, each with one more field."""
        header = read_csv_header(self.path, *self._wanted, self._reading)
        with (gzip.open if self.path.suffix.lower() == ".gz" else open)(self.path, "rb") as file:
            text = file.read().decode(self._reading.encoding, "surrogateescape")
        line_end = "\n" if "\n" in text else "\r"
        lines = text.split(line_end)

        cells = ["" if value != value else repr(value) for value in values.tolist()]
        if header.separator != "," and read.distinct(self._wanted[0][0])[1].str.contains(",").any():
            cells = [cell.replace(".", ",") for cell in cells]
        every_row = (
            parse().rows for parse, _ in csv_blocks(self.path, *self._wanted, self._reading)
        )
        added = dict.fromkeys(np.concatenate([*every_row]).tolist(), "")
        added |= zip(read.rows.tolist(), cells, strict=True)
        # Where the rows end with a separator and the header does not, it gets one too.
        header_line = lines[header.line - 1].rstrip()
        is_short = header.names[-1] == "" and not header_line.endswith(header.separator)
        added[header.line] = f"{header.separator}{name}" if is_short else name
        for number, cell in added.items():
            line = lines[number - 1]
            if content := line.removesuffix("\r"):
                lines[number - 1] = f"{content}{header.separator}{cell}{line[len(content) :]}"
        return line_end.join(lines).encode(self._reading.encoding, "surrogateescape")


def _whole_parquet(path: Path) -> pa.Table:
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
        if words := table.value_labels.get(column_key(name)):
            codes = as_whole_numbers(frame.iloc[:, place].astype("str"))
            frame.isetitem(place, codes.map(words).fillna(codes))
    return frame
