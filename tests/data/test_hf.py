import itertools
import json
from types import SimpleNamespace

import pytest
import torch

from ezpz.data.arguments import HfDataTrainingArguments
from ezpz.data.hf import DataParallelIterableDataset, get_hf_datasets, load_hf_texts
from ezpz.data.llama import LlamaDataLoader
from ezpz.data.text import ConstantLengthDataset

EOS = 5000


@pytest.fixture(autouse=True)
def datasets(monkeypatch, tmp_path):
    """The package, offline. It is imported here because every worker collects this file."""
    import datasets

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return datasets


@pytest.fixture(scope="module")
def numerals(tmp_path_factory):
    """The folder of a tokenizer that reads the word "7" as token 7."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocabulary = {str(number): number for number in range(EOS)} | {"<eos>": EOS}
    words = Tokenizer(models.WordLevel(vocabulary))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    folder = str(tmp_path_factory.mktemp("tokenizer"))
    PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<eos>", model_max_length=64
    ).save_pretrained(folder)
    return folder


@pytest.fixture
def tokenizer(numerals):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(numerals)


def write(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return str(path)


def tokens(split):
    return [token for row in split for token in row["input_ids"]]


def test_texts_are_all_there_or_a_seeded_sample_and_never_blank(tmp_path, monkeypatch):
    texts = [str(number) for number in range(50)]
    name = write(tmp_path / "a [1]:b.txt", (f"{text}\n " for text in texts))
    for limit in (0, -1, 100, 1000):
        assert load_hf_texts(name, "train", "text", limit) == texts
    assert load_hf_texts(name, "train[:10%]", "text", 0) == texts[:5]
    sample = load_hf_texts(name, "train", "text", 10)
    assert len(set(sample) & set(texts)) == 10 and sample != texts[:10]
    monkeypatch.setenv("EZPZ_HF_SAMPLE_SEED", "1337")
    assert load_hf_texts(name, "train", "text", 10) == sample
    monkeypatch.setenv("EZPZ_HF_SAMPLE_SEED", "1")
    assert load_hf_texts(name, "train", "text", 10) != sample


def test_an_edited_file_is_not_served_from_the_cache(tmp_path):
    for text in ("old", "newer"):
        assert load_hf_texts(write(tmp_path / "a.txt", [text]), "train", "text", 0) == [text]


def test_parquet_files_and_folders_are_read(tmp_path, datasets):
    datasets.Dataset.from_dict({"id": [1], "body": ["a"]}).to_parquet("set/test.parquet")
    assert load_hf_texts("set/test.parquet", "train", "body", 0) == ["a"]
    assert load_hf_texts("./set:default", "test", "body", 0) == ["a"]
    with pytest.raises(ValueError, match="not text"):
        load_hf_texts("set", "test", "id", 0)


def test_bad_sources_are_named(tmp_path):
    with pytest.raises(ValueError, match=r"no column 'body'.*\['id', 'text'\]"):
        load_hf_texts(write(tmp_path / "a.csv", ["id,text", "1,a"]), "train", "body", 0)
    with pytest.raises(ValueError, match="holds no text"):
        load_hf_texts(write(tmp_path / "blank.txt", ["", " "]), "train", "text", 0)
    with pytest.raises(ValueError, match="has no rows"):
        load_hf_texts(write(tmp_path / "empty.txt", []), "train", "text", 0)
    with pytest.raises(FileNotFoundError, match=str(tmp_path / "typo.jsonl")):
        load_hf_texts("typo.jsonl", "train", "text", 0)


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("wikitext", ("Salesforce/wikitext", "wikitext-2-raw-v1")),
        ("wikitext:wikitext-103-v1", ("Salesforce/wikitext", "wikitext-103-v1")),
        ("allenai/c4:en", ("allenai/c4", "en")),
        ("stanfordnlp/imdb", ("stanfordnlp/imdb", None)),
    ],
)
def test_hub_names_reach_datasets_with_their_config(monkeypatch, datasets, name, asked):
    def hub(path, config, split):
        return datasets.Dataset.from_dict({"text": [json.dumps([path, config, split])]})

    monkeypatch.setattr(datasets, "load_dataset", hub)
    assert load_hf_texts(name, "test", "text", 0) == [json.dumps([*asked, "test"])]


@pytest.mark.parametrize("streaming", [False, True])
def test_blocks_lose_no_token_between_batches(tmp_path, numerals, streaming):
    args = HfDataTrainingArguments(
        train_file=write(tmp_path / "train.txt", range(2500)),
        validation_file=write(tmp_path / "valid.csv", ["id,text", *(f"a,{n}" for n in range(99))]),
        block_size=7,
        max_eval_samples=2,
        streaming=streaming,
    )
    splits = get_hf_datasets(args, numerals, None, do_train=True)
    for _epoch in range(2):
        assert tokens(splits["train"]) == list(range(2499))
    assert list(splits["validation"]) == [
        {"input_ids": ids, "labels": ids, "attention_mask": [1] * 7}
        for ids in ([0, EOS, 1, EOS, 2, EOS, 3], [EOS, 4, EOS, 5, EOS, 6, EOS])
    ]


@pytest.mark.parametrize("streaming", [False, True])
def test_validation_is_held_out_of_a_folder_with_only_a_training_split(
    tmp_path, numerals, streaming
):
    write(tmp_path / "set" / "train.jsonl", (json.dumps({"body": f"{n}\n"}) for n in range(1000)))
    args = SimpleNamespace(
        dataset_name="set", text_column="body", block_size=1, streaming=streaming
    )
    splits = get_hf_datasets(args, None, numerals)
    held = tokens(splits["validation"])
    assert 30 <= len(held) <= 70
    assert sorted(held + tokens(splits["train"])) == list(range(1000))


def test_blocks_default_to_the_tokenizers_limit_and_training_needs_one(tmp_path, numerals):
    args = SimpleNamespace(train_file=write(tmp_path / "a.txt", ["1 2 3 4 5 6 7"] * 10))
    splits = get_hf_datasets(args, numerals, None)
    assert [len(row["input_ids"]) for row in splits["train"]] == [64]
    assert len(splits["validation"]) == 0
    with pytest.raises(TypeError, match="one split"):
        DataParallelIterableDataset(splits)
    write(tmp_path / "a.txt", ["1 2 3"])
    with pytest.raises(ValueError, match="does not fill a block of 64"):
        get_hf_datasets(args, numerals, None, do_train=True)


@pytest.mark.parametrize("sequences", [1, 1024])
def test_constant_length_cycles_with_eos_after_each_document(tokenizer, capfd, sequences):
    rows = [{"text": "1 2"}, {"text": ""}, {"text": "3 " * 70}]
    packed = ConstantLengthDataset(tokenizer, rows, 100, sequences)
    first = torch.stack(list(itertools.islice(packed, 3)))
    assert first.shape == (3, 100)
    assert first.flatten().tolist() == ([1, 2, EOS, *[3] * 70, EOS] * 5)[:300]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("rows", [[], [{"text": ""}, {"text": None}]])
def test_constant_length_ends_without_text(tokenizer, rows):
    assert list(ConstantLengthDataset(tokenizer, rows)) == []


@pytest.mark.newer_torch
def test_llama_batches_are_padded_with_eos_or_cut(tmp_path, numerals):
    name = write(tmp_path / "a.txt", ["1", "1 2 3 4 5"])
    llama = LlamaDataLoader(name, numerals, max_length=3, shuffle=False)
    (batch,) = llama.get_data_loader()
    assert {key: value.tolist() for key, value in batch.items()} == {
        "input_ids": [[1, EOS, EOS], [1, 2, 3]],
        "attention_mask": [[1, 0, 0], [1, 1, 1]],
    }
    assert len(llama.dataset) == 2 and llama.tokenizer.pad_token_id == EOS


def test_split_names_limits_workers_and_the_cache_switch_are_honoured(tmp_path, numerals):
    path = write(tmp_path / "a.txt", ["1 2 3 4"] * 10)
    args = HfDataTrainingArguments(
        train_file=path,
        validation_file=path,
        train_split_name="fit",
        validation_split_name="dev",
        block_size=5,
        max_train_samples=3,
        preprocessing_num_workers=2,
        overwrite_cache=True,
        keep_linebreaks=False,
    )
    splits = get_hf_datasets(args, numerals, None, do_train=True)
    assert {name: tokens(split) for name, split in splits.items()} == {
        "fit": [1, 2, 3, 4, EOS] * 3,
        "dev": [1, 2, 3, 4, EOS] * 10,
    }


def test_the_config_name_chooses_among_a_data_sets_configs(tmp_path, numerals):
    configs = [{"config_name": name, "data_files": f"{name}.txt"} for name in "12"]
    write(tmp_path / "set" / "README.md", ["---", f"configs: {json.dumps(configs)}", "---"])
    for name in "12":
        write(tmp_path / "set" / f"{name}.txt", [name])
    args = SimpleNamespace(dataset_name="set", dataset_config_name="2", block_size=1)
    assert tokens(get_hf_datasets(args, numerals, None)["train"]) == [2, EOS]


def test_a_block_size_past_the_tokenizers_limit_is_kept(tmp_path, numerals):
    book = write(tmp_path / "book.txt", map(str, range(200)))
    for asked, size in (100, 100), (None, 64):
        args = SimpleNamespace(train_file=book, block_size=asked)
        assert len(get_hf_datasets(args, numerals, None)["train"][0]["input_ids"]) == size


@pytest.mark.parametrize("field", ["train_file", "validation_file"])
def test_a_file_that_a_data_set_would_leave_unread_is_refused(numerals, field):
    args = SimpleNamespace(dataset_name="wikitext", **{field: "mine.txt"})
    with pytest.raises(ValueError, match=r"would leave mine\.txt unread"):
        get_hf_datasets(args, numerals, None)
