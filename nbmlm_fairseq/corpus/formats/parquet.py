"""Reads Parquet files, a few rows at a time."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from nbmlm_fairseq.corpus.documents import Opened, ReadRequest
from nbmlm_fairseq.corpus.formats.libraries import reading_with
from nbmlm_fairseq.corpus.formats.records import Records, read_records
from nbmlm_fairseq.corpus.formats.rows import row_size
from nbmlm_fairseq.corpus.limits import check_expansion

_SIGNATURE = b"PAR1\x15"  # with the first byte of a page's header, so that a text may begin with "PAR1"
_PANDAS_INDEX = "__index_level_"
_BATCH_ROWS = 64


def is_parquet(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE or path.suffix.lower() == ".parquet"


def read_parquet(path: Path, name: str, request: ReadRequest) -> Opened:
    return read_records(name, partial(_records, path, name), "Parquet", request)


def _records(path: Path, name: str) -> Records:
    with reading_with("pyarrow.parquet", "pyarrow", name) as parquet, parquet.ParquetFile(path) as file:
        stored_size = path.stat().st_size
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        check_expansion(sum(group.total_byte_size for group in groups), stored_size, name)

        columns = [column for column in file.schema_arrow.names if not column.startswith(_PANDAS_INDEX)]
        number = 0
        characters = 0
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            for record in batch.to_pylist():
                # A repeated value is stored once, so the sizes that the file declares may be far too small.
                characters += row_size(value for value in record.values() if isinstance(value, str))
                check_expansion(characters, stored_size, name)
                number += 1
                yield f"{name}, row {number}", record
