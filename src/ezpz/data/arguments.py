"""The settings of `get_hf_datasets`, importable without torch."""

from dataclasses import dataclass


@dataclass
class HfDataTrainingArguments:
    """Where the text is, and how to cut it. The `max_*_samples` count blocks."""

    dataset_name: str | None = None
    dataset_config_name: str | None = None
    train_file: str | None = None
    validation_file: str | None = None
    block_size: int | None = None
    max_train_samples: int | None = None
    max_eval_samples: int | None = None
    preprocessing_num_workers: int | None = None
    train_split_name: str = "train"
    validation_split_name: str = "validation"
    validation_split_percentage: int = 5
    streaming: bool = False
    overwrite_cache: bool = False
    keep_linebreaks: bool = True
    text_column: str | None = None
