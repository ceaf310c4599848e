"""Which findings make the doctor advise leaving a node out."""

import pytest

from ezpz.doctor.compare import merge
from ezpz.doctor.finding import ERROR, Finding
from ezpz.doctor.run import _avoid_bad_nodes


@pytest.mark.parametrize("is_about_master", [False, True])
def test_a_node_is_not_left_out_for_what_another_master_would_cure(is_about_master):
    found = Finding(
        "network", ERROR, "broken", "cure", hosts=["c"], is_about_master=is_about_master
    )
    (shown,) = _avoid_bad_nodes(merge([found]), ["a", "b", "c"], "hosts")
    assert shown.remedy.startswith("cure" if is_about_master else "grep -vxF -e c hosts")
