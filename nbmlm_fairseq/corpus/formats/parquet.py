"""Reads Parquet, a few rows at a time. Where Hugging Face's ``datasets`` wrote it, classes get their names."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from nbmlm_fairseq.corpus.documents import Gap, ReadRequest, check_expansion
from nbmlm_fairseq.corpus.formats.libraries import faults_of, library
from nbmlm_fairseq.corpus.records import Records
from nbmlm_fairseq.errors import NbmlmError

_SIGNATURE = b"PAR1\x15"  # with the first byte of a page's header, so that a text may begin with "PAR1"
_PANDAS_INDEX = "__index_level_"
_BATCH_ROWS = 64
_LISTS = ("Sequence", "List", "LargeList")
_NO_LABEL = -1  # in a ClassLabel column


def is_parquet(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE or path.suffix.lower() == ".parquet"


def parquet_records(path: Path, name: str, request: ReadRequest) -> Records:
    parquet = library("pyarrow.parquet", "pyarrow", name)
    with faults_of(name), parquet.ParquetFile(path) as file:
        stored_size = path.stat().st_size
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        check_expansion(sum(group.total_byte_size for group in groups), stored_size, name)
        metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features", {})
        for column in request.options.mark_columns:  # these stay zeros and ones
            features.pop(column, None)

        columns = [column for column in file.schema_arrow.names if not column.startswith(_PANDAS_INDEX)]
        batches = file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)
        characters = 0
        for number, record in enumerate((record for batch in batches for record in batch.to_pylist()), 1):
            # A repeated value is stored once, so the sizes that the file declares may be far too small.
            characters += sum(len(value) for value in record.values() if isinstance(value, str))
            check_expansion(characters, stored_size, name)
            place = f"{name}, row {number}"
            yield place, _with_class_names(record, features, place)


def _with_class_names(value: Any, feature: Any, place: str) -> Any:
    """Replace the numbers of a ClassLabel, however deep in lists and objects it lies."""
    if value is None or not feature:
        return value
    if isinstance(feature, list):  # as early versions wrote a list
        return _with_class_names(value, feature[0], place)
    if feature.get("_type") in _LISTS:
        return _with_class_names(value, feature["feature"], place)
    if isinstance(value, list):
        return [_with_class_names(item, feature, place) for item in value]
    if isinstance(value, dict):
        return {key: _with_class_names(item, feature.get(key), place) for key, item in value.items()}
    if feature.get("_type") != "ClassLabel" or not isinstance(value, int):
        return value
    names = feature.get("names") or range(feature["num_classes"])
    if not _NO_LABEL <= value < len(names):
        raise NbmlmError(f"{place}: the file has no name for the class {value}. Write it again, with all the names.")
    return Gap.UNANNOTATED if value == _NO_LABEL else names[value]
