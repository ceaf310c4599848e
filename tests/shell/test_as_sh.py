"""The library under /bin/sh, which `sbatch --wrap` uses: bash in POSIX mode, or dash."""

import os
import shutil

import pytest

from installer import dummies
from support import LIBRARY, ROOT, run

BASH_44 = os.path.join(os.environ.get("TEST_TOOLS", ROOT / ".tools"), "bin/bash")


@pytest.mark.parametrize(
    "bash", ["bash", pytest.param(BASH_44, marks=pytest.mark.needs(BASH_44))], ids=["new", "4.4"]
)
def test_bash_as_sh_sets_up_and_passes_signals_to_the_launch(tmp_path, bash):
    (tmp_path / "sh").symlink_to(shutil.which(bash))
    (tmp_path / "ezpz-env").write_text(
        "#!/bin/bash\ntrap 'echo saved; exit' USR1; sleep 0.2; kill -USR1 $PPID\n"
        "for _ in {1..600}; do sleep 0.1; done\n"
    )
    (tmp_path / "ezpz-env").chmod(0o755)
    script = 'set -eu; . "$0"; ezpz_setup_job; PATH=$PWD:$PATH; ezpz_launch true; echo "$NHOSTS"'
    assert run([tmp_path / "sh", "-c", script, LIBRARY], tmp_path).stdout == "saved\n1\n"


@pytest.mark.needs("dash")
def test_dash_is_told_that_bash_is_needed_and_lives_on(tmp_path):
    dummies.publish(tmp_path)
    for library in (LIBRARY, ROOT / "src/ezpz/bin/utils.sh", tmp_path / "ezpz.sh"):
        done = run(["dash", "-c", '. "$0" || echo "alive $?"', library], tmp_path)
        assert done.stdout == "alive 1\n" and done.stderr.startswith(
            "ezpz: this library needs bash"
        )
