"""Reads CSV, TSV, Excel, Parquet and JSON files into a table."""

import io
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from seedsweep_analysis.formatting import listed
from seedsweep_analysis.readers.options import Options
from seedsweep_analysis.readers.table import INDEX, Table, as_number
from seedsweep_analysis.runs.factors import canonical
from seedsweep_core import tabular
from seedsweep_core.errors import InputError, suggest
from seedsweep_core.tabular import Grid, Row, json_documents, leaves, read_delimited, read_rows
from seedsweep_core.user_text import unquoted


def read_file(path: Path, metrics: Sequence[str], options: Options) -> Table:
    content = read_bytes(path)
    suffix, names = path.suffix.lower(), {canonical(metric) for metric in metrics}

    def wanted(cell: str) -> bool:
        return canonical(cell) in names

    if suffix in (".xls", ".ods", ".numbers", ".gz", ".zip"):
        raise InputError(f"{path}: {suffix} files are not read. Unpack it, or save it as .csv.")
    if suffix in (".xlsx", ".xlsm"):
        return _read_excel(path, content, wanted, options.get("sheet"))
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path, content)
    encoding = options.get("encoding", "utf-8")
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        fix = "Save it as UTF-8, or give --encoding (such as utf-16 or cp1252)."
        raise InputError(f"{path} is not {encoding} text ({error}). {fix}") from None
    if suffix in (".jsonl", ".ndjson", ".json"):
        return from_records(_json_records(path, text))
    return _from_grid(read_delimited(io.StringIO(text, newline=""), str(path), wanted), path)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def from_records(records: Iterable[tuple[str, Mapping[Any, Any]]]) -> Table:
    """A table from each row's place and values. Nested values get columns such as `config.lr`."""
    rows = [
        (place, {name.strip(): _cell(x) for name, x in leaves(record, into_lists=False)})
        for place, record in records
    ]
    names = dict.fromkeys(name for _, row in rows for name in row)
    columns = {name: [row.get(name, "") for _, row in rows] for name in names}
    return Table(columns, [place for place, _ in rows])


def _cell(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _json_records(path: Path, text: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """An object for each run, alone, on a line or in a list; or else a list for each column."""
    for line, document in json_documents(text, str(path)):
        records = _by_column(document) or document
        if isinstance(records, dict):
            yield f"{path}, line {line}", records
            continue
        for position, record in enumerate(records if isinstance(records, list) else [records], 1):
            if not isinstance(record, dict):
                raise InputError(f"{path}, item {position}: expected a JSON object for each run.")
            yield f"{path}, item {position}", record


def _by_column(document: Any) -> list[dict[str, Any]]:
    """The rows of JSON with a list per column. With no seed column, lists are one run's epochs."""
    if not isinstance(document, dict) or not any(canonical(name) == "seed" for name in document):
        return []
    columns = [dict(enumerate(x)) if isinstance(x, list) else x for x in document.values()]
    if not all(isinstance(each, dict) and each.keys() == columns[0].keys() for each in columns):
        return []
    return [dict(zip(document, (each[row] for each in columns), strict=True)) for row in columns[0]]


def _read_parquet(path: Path, content: bytes) -> Table:
    import pyarrow.parquet

    try:
        records = pyarrow.parquet.ParquetFile(io.BytesIO(content)).read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a Parquet file ({error}).") from None
    return from_records((f"{path}, row {number}", row) for number, row in enumerate(records, 1))


def _read_excel(path: Path, content: bytes, wanted: tabular.Wanted, sheet: str | None) -> Table:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(content), data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise InputError(f"{path} is not an Excel workbook ({error}).") from None
    sheets = {s.title: read_rows(_rows(s), f"{path}, row", wanted) for s in book.worksheets}
    if sheet is None:
        with_scores = [name for name, grid in sheets.items() if any(map(wanted, grid.header))]
        if len(with_scores) > 1:
            raise InputError(f"{path} has scores in {listed(with_scores)}. Choose with --sheet.")
        sheet = [*with_scores, *sheets][0]
    if sheet not in sheets:
        raise InputError(f"--sheet: {path} has no sheet '{sheet}'. {suggest(sheet, sheets)}")
    return _from_grid(sheets[sheet], path)


def _rows(sheet: Any) -> Iterable[Row]:
    rows = [[*map(_cell, row)] for row in sheet.values]
    # A name that is merged over several rows holds for each of them.
    for merged in sheet.merged_cells.ranges:
        for row in rows[merged.min_row : merged.max_row]:
            row[merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    return enumerate(rows, 1)


def _from_grid(grid: Grid, path: Path) -> Table:
    if grid.header and not grid.has_header:
        raise InputError(
            f"{path}: its first row holds numbers. Add a row above it that names the columns."
        )
    rows = list(grid.rows())
    header = _unique_header([*map(unquoted, grid.header)], path)
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(header):
        cells = [unquoted(row[position]) for _, row in rows]
        if name:
            columns[name] = cells
        elif not columns and INDEX not in header and names_rows(cells):
            columns[INDEX] = cells
    return Table(columns, [f"{grid.place} {number}" for number, _ in rows])


def names_rows(index: Iterable[str]) -> bool:
    """Whether an index says more than a count of the rows."""
    return any(cell and not cell.isdecimal() and as_number(cell) is None for cell in index)


def _unique_header(header: list[str], path: Path) -> list[str]:
    """Refuses repeated names, except in MLflow's export: there, a parameter and then a metric."""
    for name, count in Counter(filter(None, header)).items():
        if count == 2 and {"Run ID", "Status"} <= set(header):
            header[header.index(name)] = f"params.{name}"
            header[header.index(name)] = f"metrics.{name}"
        elif count > 1:
            raise InputError(f"{path}: two columns are named '{name}'. Rename one.")
    return header
