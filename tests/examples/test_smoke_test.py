import pytest

from ezpz.examples._test_flags import make_parser
from support import ezpz, launch, run


def test_the_defaults_are_those_of_old_ezpz():
    assert vars(make_parser().parse_args([])) == {
        "train_iters": 200,
        "batch_size": 128,
        "dtype": "bf16",
        "tp": 1,
        "pp": 1,
        "cp": 1,
        "warmup": 5,
        "log_freq": 1,
        "print_freq": 10,
        "layer_sizes": [512, 256, 128],
    }


@pytest.mark.parametrize("flag", ["--layer-sizes=8,x", "--print-freq=0", "--dtype=int8"])
def test_a_bad_flag_is_refused_before_anything_is_launched(tmp_path, flag):
    done = ezpz("test", flag, cwd=tmp_path, check=False)
    assert done.returncode == 2 and f"argument {flag.partition('=')[0]}" in done.stderr
    assert not list(tmp_path.iterdir())


def test_only_the_flags_that_were_given_are_passed_on(tmp_path):
    done = run(["ezpz-test", "--dry-run", "-nh", "1", "--layer-sizes", "8,4"], tmp_path)
    assert (done.stdout + done.stderr).rstrip().endswith("ezpz.examples.test --layer-sizes=8,4")


def test_it_fails_if_nothing_is_learnt_or_the_weights_differ(tmp_path):
    program = """
        import sys, pytest, torch, ezpz
        from unittest import mock
        from ezpz.test_dist import main

        sys.argv[1:] = ["--train-iters=3", "--layer-sizes=8", "--dtype=fp16"]
        with mock.patch("torch.optim.Adam", lambda weights: torch.optim.SGD(weights, lr=0)):
            with pytest.raises(SystemExit, match="failed: the loss went from"):
                main()
        with mock.patch("ezpz.wrap_model", lambda model, **_: model):
            with pytest.raises(SystemExit, match=r"weights of ranks \\[1\\] differ"):
                main()
    """
    launch(program, 2, tmp_path, "--preload=torch,torch._dynamo")
