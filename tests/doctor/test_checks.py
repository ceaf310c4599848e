"""Single checks, and the comparison of many nodes, without starting anything."""

import json

import pytest

from ezpz.doctor import compare, report
from ezpz.doctor.checks import network, wandb_settings
from ezpz.doctor.finding import CheckContext, Finding

JOB = CheckContext(180, ".", remote=True, peers=["n1", "n2"], gpu_type="NVIDIA")
INTERFACES = ["lo", "br-1a2b", "docker0", "hsn0", "hsn1"]


@pytest.mark.parametrize(
    ("variable", "value", "fault"),
    [
        ("NCCL", "^lo,docker", ""),
        ("NCCL", "^=docker0", ""),
        ("NCCL", "hsn", ""),
        ("NCCL", "ib,hsn", ""),
        ("NCCL", "=hsn0,hsn1", ""),
        ("NCCL", "=hsn", "is absent"),
        ("NCCL", "ib7", "is absent"),
        ("NCCL", "^br,docker,hsn", "is loopback"),
        ("NCCL", "", "NCCL will take br-1a2b"),
        ("GLOO", "hsn0,hsn1", ""),
        ("GLOO", "hsn", "is absent"),
        ("GLOO", "hsn0,ib0", "is absent"),
        ("GLOO", "^lo,docker", "only NCCL"),
        ("GLOO", "=hsn0", "only NCCL"),
    ],
)
def test_interface_variables_are_read_as_their_backend_does(monkeypatch, variable, value, fault):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "hsn")
    monkeypatch.setenv(f"{variable}_SOCKET_IFNAME", value)
    found = list(network.check_variables(INTERFACES, "hsn0", JOB))
    assert [fault in finding.message for finding in found] == [True] * bool(fault)
    assert all(finding.remedy == f"export {variable}_SOCKET_IFNAME=hsn0" for finding in found)


NETRC = {".netrc": "machine api.wandb.ai login user password " + "k" * 40}


@pytest.mark.parametrize(
    ("env", "files", "status", "words"),
    [
        ({}, {}, "ok", "not logged in"),
        ({"WANDB_PROJECT": "p"}, {}, "warning", "not logged in"),
        ({"WANDB_PROJECT": "p"}, {"wandb/settings": "[default]\nmode = offline"}, "ok", "offline"),
        ({"WANDB_PROJECT": "p", "WANDB_DISABLED": "true"}, {}, "ok", "disabled"),
        ({"WANDB_MODE": "ofline"}, {}, "error", "ofline"),
        ({"WANDB_API_KEY": "k" * 40 + "\r"}, {}, "error", "white space"),
        ({}, {**NETRC, "wandb/settings": "junk"}, "ok", "online"),
    ],
)
def test_wandb_is_judged_from_settings(monkeypatch, tmp_path, env, files, status, words):
    monkeypatch.delenv("NETRC", raising=False)
    for name, value in {"HOME": str(tmp_path), **env}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "wandb").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (found,) = wandb_settings.check_wandb(CheckContext(180, str(tmp_path)))
    assert found.status == status and words in found.message


def torch_on(host, version):
    return Finding("torch", "ok", version, facts={"torch": version}, hosts=[host])


def test_the_first_host_can_be_the_odd_one_and_a_tie_names_both():
    nodes = [torch_on("a", "2.6"), torch_on("b", "2.7"), torch_on("c", "2.7")]
    (odd,) = compare.odd_nodes(nodes)
    assert (odd.hosts, odd.message) == (["a"], "torch 2.6, where 2 other nodes have torch 2.7")
    (odd,) = compare.odd_nodes(nodes[:2])
    assert (odd.hosts, odd.message) == (["b"], "torch 2.7, where a has torch 2.6")


def test_ten_thousand_nodes_make_a_few_lines_and_the_json_names_every_odd_one():
    hosts = [f"n{index}" for index in range(10_000)]
    found = [torch_on(host, "2.6" if host.endswith("000") else "2.7") for host in hosts]
    found += [Finding("space", "warning", "low", "df", hosts=[host]) for host in hosts]
    merged = compare.merge([*found, *compare.odd_nodes(found)])
    lines = list(report.as_lines(merged, hosts, lambda text, _: text))
    assert len(lines) == 6 and max(map(len, lines)) < 160
    assert lines[0].endswith("2.7 (9,991 of 10,000 nodes)") and "all 10,000 nodes: low" in lines[2]
    assert "n8000, n9000: torch 2.6" in json.loads(report.as_json(merged, hosts))[-1]["message"]


def test_a_libvirt_bridge_gets_no_warning_because_nccl_skips_it(monkeypatch):
    monkeypatch.delenv("NCCL_SOCKET_IFNAME", raising=False)
    assert not list(network.check_variables(["lo", "virbr0", "hsn0"], "hsn0", JOB))


def test_a_check_that_the_report_does_not_know_comes_after_those_that_it_does():
    found = [Finding("clock", "ok", "in step"), Finding("wandb", "ok", "offline")]
    lines = list(report.as_lines(found, ["n1"], lambda text, _: text))
    assert [line.split()[1] for line in lines[:2]] == ["wandb", "clock"]
