"""From a hub name, a folder or a file to Hugging Face data sets with the one column "text"."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ezpz.data import files
from ezpz.extras import require

SHORT_NAMES = {"wikitext": ("Salesforce/wikitext", "wikitext-2-raw-v1")}
COLUMNAR = (".parquet", ".arrow")
FILE_SUFFIXES = (".txt", *files.TABLES, *files.RECORDS, *COLUMNAR)


def load_split(name: str, split: str, column: str | None) -> Any:
    """Load a split, or a slice such as "train[:10%]". A file is whichever split is asked for."""
    if not is_file(name):
        return text_only(load_repository(name, split=split), column)
    datasets, rows = require("datasets", "hf"), load_file(name, column)
    lengths = {split.partition("[")[0]: len(rows)}
    parts = datasets.ReadInstruction.from_spec(split).to_absolute(lengths)
    return datasets.concatenate_datasets([rows.select(range(p.from_, p.to)) for p in parts])


def is_file(name: str) -> bool:
    """Tell whether `name` is a local file. A missing one is refused, not sought on the hub."""
    path = Path(name).expanduser()
    looks_local = os.fspath(name).startswith(("/", ".", "~"))
    folder = Path(str(path).rpartition(":")[0] or path)
    if path.exists() or folder.is_dir():
        return path.exists() and not path.is_dir()
    if looks_local or files.format_suffix(path) in FILE_SUFFIXES:
        raise FileNotFoundError(f"no file or folder {path.absolute()}")
    return False


def load_repository(name: str, config: str | None = None, **options: Any) -> Any:
    """Call `load_dataset` on "name" or "name:config", on the hub or in a folder."""
    name = os.path.expanduser(name)
    if ":" in name and not os.path.isdir(name):
        name, _, named_config = name.rpartition(":")
        config = config or named_config
    if name in SHORT_NAMES and not os.path.isdir(name):
        name, usual_config = SHORT_NAMES[name]
        config = config or usual_config
    return require("datasets", "hf").load_dataset(name, config, **options)


def load_file(
    name: str,
    column: str | None,
    keep_linebreaks: bool = False,
    streaming: bool = False,
    cache_dir: str | None = None,
) -> Any:
    datasets = require("datasets", "hf")
    path = Path(name).expanduser().absolute()
    if path.suffix in COLUMNAR:
        options = {"split": "train", "streaming": streaming, "cache_dir": cache_dir}
        dataset = datasets.load_dataset(path.suffix[1:], data_files=str(path), **options)
        return text_only(dataset, column)
    status = path.stat()
    version = (status.st_size, status.st_mtime_ns)
    arguments = {"source": (path, column, keep_linebreaks), "version": version}
    features = datasets.Features(text=datasets.Value("string"))
    if streaming:
        return datasets.IterableDataset.from_generator(_rows, features, gen_kwargs=arguments)
    try:
        return datasets.Dataset.from_generator(_rows, features, cache_dir, gen_kwargs=arguments)
    except datasets.exceptions.DatasetGenerationError as error:
        raise (error.__cause__ or error) from None


def _rows(source: tuple[Path, str | None, bool], version: object) -> Iterator[dict[str, str]]:
    """Yield the rows. `version` is part of the cache's key, so an edited file is read again."""
    text = None
    for text in files.read_texts(*source):
        yield {"text": text}
    if text is None:
        raise ValueError(f"{source[0]} has no rows")


def text_only(dataset: Any, column: str | None) -> Any:
    name = files.choose_column(dataset.column_names or list(next(iter(dataset), {})), column)
    dataset = dataset.select_columns([name])
    for row in itertools.islice(dataset, 1):
        if not isinstance(row[name], str | None):
            raise ValueError(f"column {name!r} holds {row[name]!r:.60}, which is not text")
    return dataset if name == "text" else dataset.rename_column(name, "text")


def load_tokenizer(name: str, **options: Any) -> Any:
    return require("transformers", "hf").AutoTokenizer.from_pretrained(name, **options)
