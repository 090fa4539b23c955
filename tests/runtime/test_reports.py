"""explain and profile."""

import pytest

import stridewise as sw


def test_explain_lists_each_kernel_with_its_device_and_reason(device):
    x = sw.ones((4, 4), device=device)
    report = sw.explain(lambda a, axis: (a.T + a[0]).sum(axis), x, axis=0)
    assert report.result.tolist() == [8] * 4
    assert [launch.op for launch in report.launches] == ["add", "sum"]
    for launch, line in zip(report.launches, str(report).splitlines(), strict=True):
        assert launch.device == device and launch.reason and launch.seconds is None
        assert launch.kernel in line and launch.reason in line and "float32[4, 4]" in line


def test_explain_shows_a_hidden_copy_and_says_when_nothing_ran(device):
    x = sw.ones((4, 4), device=device)
    (launch,) = sw.explain(x.T.reshape, -1).launches
    assert "no view has this shape" in launch.reason
    assert str(sw.explain(x.reshape, -1)) == "No kernel ran."


def test_profile_adds_times_and_stops_with_its_block(device):
    x = sw.ones((4, 4), device=device)
    with sw.profile() as profile:
        inner = sw.explain(sw.matmul, x, x)
        x += x.T
    x.sum()
    assert [launch.op for launch in inner.launches] == ["matmul"]
    assert [launch.op for launch in profile.launches] == ["matmul", "copy", "add"]
    assert profile.seconds == pytest.approx(sum(launch.seconds for launch in profile.launches))
    assert str(profile).endswith("in all")


def test_the_thread_count_can_be_set(set_threads):
    set_threads(3)
    assert sw.get_num_threads() == 3
