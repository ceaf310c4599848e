"""MNIST comes from a loopback server here, never from its mirrors."""

import functools
import gzip
import hashlib
import http.server
import re
import socket
import struct
import threading

import numpy as np
import pytest
import torch

from ezpz.data import mnist
from ezpz.data.vision import FakeImageDataset, get_mnist
from ezpz.errors import EzpzError
from support import launch, run


def write_digits(folder):
    """Ten training and four test images; image i is filled with 25 * i, and has label i."""
    folder.mkdir(parents=True)
    for split, count in (("train", 10), ("t10k", 4)):
        labels = np.arange(count, dtype=np.uint8)
        for kind, array in (
            ("images-idx3", np.broadcast_to(25 * labels[:, None, None], (count, 28, 28))),
            ("labels-idx1", labels),
        ):
            header = struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape)
            content = gzip.compress(header + array.tobytes())
            (folder / f"{split}-{kind}-ubyte.gz").write_bytes(content)
    return {file.name: hashlib.md5(file.read_bytes()).hexdigest() for file in folder.iterdir()}


@pytest.fixture(autouse=True)
def requests(tmp_path, monkeypatch):
    """Serves tmp_path/mirror as the only mirror, and lists what was asked of it."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    sums = write_digits(tmp_path / "mirror")
    handler = functools.partial(Handler, directory=tmp_path / "mirror")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(mnist, "MIRRORS", (f"http://127.0.0.1:{server.server_port}/",))
        monkeypatch.setattr(mnist, "MD5", {name: sums[name] for name in mnist.MD5})
        yield asked
        server.shutdown()


def test_mnist_is_downloaded_once_normalised_and_spelt_both_ways(tmp_path, requests):
    for _ in range(2):
        data = get_mnist(test_batch_size=3, outdir=tmp_path)
    assert len(requests) == 4
    assert sorted(file.name for file in (tmp_path / "data/mnist").iterdir()) == sorted(mnist.MD5)
    assert data["training"]["dataloader"] is data["train"]["loader"]
    assert data["train"]["sampler"] is None and len(data["train"]["data"]) == 10
    images, labels = next(iter(data["testing"]["dataloader"]))
    assert images.shape == (3, 1, 28, 28) and labels.tolist() == [0, 1, 2]
    assert images[2].mean().item() == pytest.approx((50 / 255 - 0.1307) / 0.3081, rel=1e-4)


def test_num_replicas_and_rank_are_honoured(tmp_path):
    data = get_mnist(num_replicas=2, rank=1, outdir=tmp_path, num_workers=0)
    assert next(iter(data["test"]["loader"]))[1].tolist() == [1, 3]


@pytest.mark.parametrize(("ranks", "batch_size"), [(2, 1), (3, 1), (3, 2)])
def test_each_test_image_counts_once_in_as_many_batches_on_every_rank(tmp_path, ranks, batch_size):
    splits = [get_mnist(1, batch_size, ranks, rank, tmp_path, 0)["test"] for rank in range(ranks)]
    seen = [[labels.tolist() for _, labels in split["loader"]] for split in splits]
    assert len(set(map(len, seen))) == 1
    labels = [label for batches in seen for batch in batches for label in batch]
    assert sorted(labels) == splits[0]["data"].targets.tolist()


def test_a_wrong_download_is_not_kept(tmp_path):
    (tmp_path / "mirror" / next(iter(mnist.MD5))).write_text("<html>Please log in</html>")
    with pytest.raises(EzpzError, match="wrong checksum"):
        get_mnist(outdir=tmp_path)
    assert not (tmp_path / "data").exists()


def test_a_mirror_that_never_answers_is_given_up_for_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(mnist, "SECONDS_TO_ANSWER", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        mirror = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        monkeypatch.setattr(mnist, "MIRRORS", (f"{mirror}a/", f"{mirror}b/"))
        with pytest.raises(EzpzError, match="no answer in"):
            get_mnist(outdir=tmp_path)
        silent.settimeout(30)
        asked = {silent.accept()[0].recv(7) for _ in range(2)}
        assert asked == {b"GET /a/", b"GET /b/"}


@pytest.mark.needs("curl")
def test_the_error_gives_a_command_that_fetches_the_files(tmp_path, requests):
    outdir = tmp_path / "it's here"
    with pytest.raises(EzpzError) as caught:
        get_mnist(outdir=outdir, download=False)
    assert not requests
    run(["bash", "-c", caught.value.fix.splitlines()[-1]], tmp_path)
    assert len(get_mnist(outdir=outdir, download=False)["test"]["data"]) == 4


def test_torchvisions_files_are_used_and_a_damaged_one_is_named(tmp_path):
    write_digits(raw := tmp_path / "data/mnist/MNIST/raw")
    for packed in list(raw.iterdir()):
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    assert len(get_mnist(outdir=tmp_path, download=False)["train"]["data"]) == 10
    cut = raw / "t10k-images-idx3-ubyte"
    cut.write_bytes(cut.read_bytes()[:-1])
    with pytest.raises(EzpzError, match=re.escape(f"cannot read {cut}")):
        get_mnist(outdir=tmp_path)


def test_one_rank_downloads_for_all_and_its_failure_reaches_all(tmp_path, requests):
    program = f"""
        import pytest, ezpz
        from ezpz.data import mnist, vision
        mnist.MIRRORS, mnist.MD5 = {mnist.MIRRORS}, {mnist.MD5}
        rank = ezpz.setup_torch(seed=5, tensor_parallel_size=2)
        with pytest.raises(RuntimeError, match="curl"):
            vision.get_mnist(outdir=f"disk{{rank}}", download=False)
        loader = vision.get_mnist(outdir=f"disk{{rank}}", num_workers=0)["train"]["loader"]
        seen = ezpz.all_gather_object(next(iter(loader))[1].tolist())
        assert seen[0] == seen[1] and seen[2] == seen[3], seen
        assert sorted(seen[0] + seen[2]) == list(range(10)), seen
    """
    launch(program, 4, tmp_path, "--preload=torch,pytest")
    assert len(requests) == 4


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [(None, torch.float32), ("bfloat16", torch.bfloat16), (torch.float64, torch.float64)],
)
def test_fake_images_have_the_side_and_type_asked_for(dtype, expected):
    images = FakeImageDataset(32, dtype)
    image, label = images[1007]
    assert (len(images), image.shape, image.dtype) == (1_000_000, (3, 32, 32), expected)
    assert (label.item(), label.dtype) == (7, torch.int64)
    assert image.std().item() == pytest.approx(1, abs=0.1)
    with pytest.raises(IndexError):
        images[1_000_000]
