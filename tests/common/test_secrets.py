import argparse
import json
import shlex

import pytest

from ezpz.common.secrets import is_secret_name, public, redact, show_command
from support import LIBRARY, run

SECRET = "hunter22"


@pytest.mark.parametrize(
    "words",
    [
        ["--wandb_key", SECRET],
        ["--aws-secret-key", SECRET],
        ["--hf-token", SECRET],
        [f"--password={SECRET}"],
        [f"SECRET_KEY={SECRET}"],
        [f"MY_KEY={SECRET}"],
        [f"SLURM_JWT={SECRET}"],
        [f'{{"api_key": "{SECRET}"}}'],
        ["-H", f"Authorization: Bearer {SECRET}"],
        [f"http://bob:p@{SECRET}@proxy.test:1"],
        [f"https://h.test/x?a=1&X-Amz-Signature={SECRET}"],
        [f"hf_{SECRET * 3}"],
        [f"sk-proj-a_{SECRET}-{SECRET}_{SECRET}"],
        [f"db.password=two {SECRET}"],
        ["sh", "-c", f"a --token {SECRET} --api-key=\"x {SECRET}\" --password 'x {SECRET}'"],
        ["sh", "-c", shlex.join(["sh", "-c", f"a --token '{SECRET}'"])],
        ["python", "-c", f"run(['a', '--token', '{SECRET}']); login(token = '{SECRET}')"],
        [json.dumps(json.dumps({"token": SECRET}))],
        [json.dumps({"token": f'a"{SECRET}'})],
        [f'{{"token": "{SECRET}'],
        [f"host=h password=a\\{SECRET}"],
    ],
)
def test_a_secret_is_hidden_however_it_is_passed(words):
    assert SECRET not in show_command(words)


def test_ordinary_flags_are_shown():
    command = "t.py --tokenizer gpt2 --max-tokens=9 --eos_token END --pad-token=P --sort_key loss"
    command += (
        " --use-token --config hf_llama_small_baseline_v1.yaml --out sk-learn-baseline-run-one"
    )
    assert show_command(command.split()) == command


def test_a_configuration_keeps_all_but_its_secrets_however_they_are_nested():
    inner = argparse.Namespace(token=SECRET, lr=0.5, argv=["--token", SECRET, "--lr", 1])
    config = {"hub": [inner], "secrets": {"a": SECRET}, "db": f"password='{SECRET}'", "n": (1, 2)}
    dotted = type("Dotted", (dict,), {"__getattr__": dict.__getitem__})
    assert public(dotted(config)) == {
        "hub": [{"token": "***", "lr": 0.5, "argv": ["--token", "***", "--lr", 1]}],
        "secrets": "***",
        "db": "password=***",
        "n": [1, 2],
    }


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("WANDB_API_KEY", "0123456789abcdef", "***"),
        ("my_key", "0123456789abcdef", "***"),
        ("https_proxy", "bob:pass@proxy.test:3128", "***@proxy.test:3128"),
        ("HTTP_PROXY", "http://bob:a/b@proxy.test", "http://***@proxy.test"),
        ("TOKENIZERS_PARALLELISM", "falsefalse", "falsefalse"),
        ("USE_TOKEN", "true", "true"),
    ],
)
def test_a_value_is_hidden_if_its_variable_is_named_like_a_secret(monkeypatch, name, value, shown):
    monkeypatch.setenv(name, value)
    assert redact(f"cannot use {value} here") == f"cannot use {shown} here"


def test_none_of_ezpzs_own_exports_is_taken_for_a_secret(tmp_path):
    script = 'source "$0"; compgen -e >before; ezpz_setup_job; compgen -e | grep -vxFf before'
    job = {"SLURM_JOB_ID": 12345678, "SLURM_JOB_NODELIST": "n1", "SLURM_TASKS_PER_NODE": 1}
    names = run(["bash", "-c", script, LIBRARY], tmp_path, job | {"SLURMD_NODENAME": "n1"}).stdout
    assert "EZPZ_JOB_KEY" in names.split()
    assert list(filter(is_secret_name, names.split())) == []
