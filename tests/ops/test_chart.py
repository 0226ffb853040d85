import pytest

from gpufleet.lambdas.times import DAY, HOUR, epoch
from gpufleet.ops.page import chart
from gpufleet.ops.page.chart import COLUMNS, Chart, Series

YEAR = 365 * DAY


def test_a_peak_of_one_second_survives_a_year_and_barely_moves_the_mean():
    steps = [(0, 2), (YEAR / 2 + 10, 90), (YEAR / 2 + 11, 2)]
    assert chart.peaks(steps, YEAR) == [2] * (COLUMNS // 2) + [90] + [2] * (COLUMNS // 2 - 1)
    assert chart.means(steps, YEAR) == pytest.approx([2] * COLUMNS, abs=0.01)


def test_spend_grows_between_samples_and_holds_after_the_last():
    columns = chart.interpolated([(0, 0), (100, 0), (200, 50)], COLUMNS)
    assert (columns[99], columns[149], columns[199], columns[-1], len(columns)) == (0, 25, 50, 50, COLUMNS)


def test_a_handover_of_gpus_is_no_peak():
    assert chart.running_total([(5, 8), (9, 8), (9, -8), (12, -8)]) == [(0, 0), (5, 8), (9, 8), (12, 0)]


@pytest.mark.parametrize(
    ("highest", "labels"), [(0, "0 1"), (7, "0 2 4 6 8"), (39, "0 10 20 30 40"), (5151, "0 2k 4k 6k")]
)
def test_the_scale_has_round_levels_above_the_highest_value(highest, labels):
    drawn = Chart("", "", [Series("", "line", [highest])])
    assert " ".join(map(drawn.label, drawn.levels)) == labels


def test_times_are_round_and_few():
    start = epoch("2026-03-02T19:20")
    assert [label for _, label in chart.time_ticks(start, 12 * HOUR, True)][:4] == ["20:00", "22:00", "Mar 3", "02:00"]
    assert chart.time_ticks(0, 4 * DAY, False)[2] == (25, "Day 2")
    assert 6 <= len(chart.time_ticks(start, YEAR, True)) <= 9
