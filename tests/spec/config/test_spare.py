from datetime import datetime

import jsonschema
import pytest

from gpufleet.spec import spare
from gpufleet.spec.config import reference
from gpufleet.spec.config.layout import resolve_region
from gpufleet.spec.config.parse import parse, to_settings
from gpufleet.spec.spare import Window

WEEKDAYS = (0, 1, 2, 3, 4)
OFFICE = Window(2, WEEKDAYS, 8 * 60, 19 * 60, "America/New_York")


def stack(text, pool="size: {max: 6}", more=""):
    return (
        f"config:\n  gpufleet:regions:\n    us-east-2: {{pools: {{a: {{type: h100, {pool}, spare: {text}}}}}{more}}}\n"
    )


def windows(config):
    return resolve_region(config, "us-east-2").pools[0].spare


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1", [Window(1)]),
        ('"1"', [Window(1)]),
        ("0", []),
        ("[]", []),
        ('[{nodes: 2, days: mon-fri, hours: "08:00-19:00", timeZone: America/New_York}]', [OFFICE]),
        ("{Nodes: 2, days: Monday to Friday, hours: 8am - 7pm, time_zone: america/new york}", [OFFICE]),
        ("[1, {nodes: 2, days: weekdays, hours: 8-19, timezone: America/New_York}]", [Window(1), OFFICE]),
        ("{nodes: 1, days: [Tues, thurs-sat], hours: 8:30\N{EN DASH}24:00}", [Window(1, (1, 3, 4, 5), 510, 1440)]),
        ('{nodes: 1, days: "sat-mon, wed", hours: 22:00-06:00}', [Window(1, (0, 2, 5, 6), 1320, 1800)]),
        ("{nodes: 1, hours: 12pm-12am}", [Window(1, start=720, end=1440)]),
        ("{nodes: 1, hours: 09:00-05:00}", [Window(1, start=540, end=1740)]),
    ],
)
def test_spare_is_read_as_people_write_it_and_survives_a_round_trip(load, text, expected):
    config = load(stack(text))
    assert list(windows(config)) == list(windows(parse(to_settings(config)))) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("true", "true is not a whole number from 0 to 500; give a number of nodes"),
        ("7", "spare: 7 nodes are more than the pool's max of 6"),
        ("{days: mon}", "nodes: is required"),
        ("{nodes: 1, day: mon}", "did you mean days?"),
        ("{nodes: 1, days: 1-5}", "days: 1-5 is not days of the week"),
        ("{nodes: 1, days: mon-wed-fri}", "is not days of the week"),
        ("{nodes: 1, days: []}", "is not days of the week"),
        ("{nodes: 1, hours: 8}", "hours: 8 is not a range of hours"),
        ("{nodes: 1, hours: 08:00-24:30}", "is not a range of hours"),
        ("{nodes: 1, hours: 9-5}", "can be read in two ways"),
        ("{nodes: 1, hours: 1-5pm}", "can be read in two ways"),
        ("{nodes: 1, hours: 8:00-08:00}", "ends when it starts"),
        ("{nodes: 1, timeZone: Berlin}", "did you mean Europe/Berlin?"),
        ("{nodes: 1, timeZone: America/NewYork}", "did you mean America/New_York?"),
        ("{nodes: 1, timeZone: EST}", "EST is not a time zone; give a place"),
        ("{nodes: 1, timeZone: ../../etc/localtime}", "is not a time zone"),
    ],
)
def test_a_bad_setting_is_named(faults, text, words):
    (found,) = faults(stack(text))
    assert found.startswith("regions.us-east-2.pools.a.spare")
    assert words in found


def test_only_an_elastic_pool_has_spare_nodes(faults):
    block = "size: {max: 2}, zone: use2-az1, capacityBlock: {id: cr-0123456789abcdef0}"
    assert "has no effect on a pool of fixed size" in faults(stack(1, "size: 2"))[0]
    assert "has no effect on a block" in faults(stack(1, block))[0]


def test_only_a_node_that_is_always_spare_can_hold_the_warm_pool(load, faults):
    load(stack(1, more=", warmPool: {h100: 8}"))
    assert "cannot be served" in faults(stack("{nodes: 1, days: mon}", more=", warmPool: {h100: 1}"))[0]


def test_the_schema_takes_each_form():
    validator = jsonschema.Draft202012Validator(reference.json_schema())

    def valid(value):
        pool = {"type": "t4", "size": {"max": 2}, "spare": value}
        return validator.is_valid({"config": {"gpufleet:regions": {"us-east-2": {"pools": {"a": pool}}}}})

    forms = [1, {"nodes": 1, "days": ["mon"]}, [{"nodes": 1, "days": "mon-fri"}], -1, [{"days": "mon"}]]
    assert list(map(valid, forms)) == [True, True, True, False, False]


def wanted(when, *periods):
    return spare.wanted(periods, datetime.fromisoformat(when).timestamp())


@pytest.mark.parametrize(("day", "opens"), [("2027-03-12", 13), ("2027-03-15", 12)], ids=["winter", "summer"])
def test_nodes_are_wanted_from_ten_minutes_before_the_local_hour(day, opens):
    times = [f"{opens - 1}:49", f"{opens - 1}:50", f"{opens + 10}:59"]
    assert [wanted(f"{day}T{each}Z", OFFICE) for each in times] == [0, 2, 2]


def test_a_window_closes_on_time_and_stays_closed_on_other_days():
    assert [wanted(each, OFFICE) for each in ("2027-03-12T19:00-05:00", "2027-03-13T12:00-05:00")] == [0, 0]


def test_a_night_belongs_to_the_day_on_which_it_starts():
    sunday_night = Window(1, (6,), 22 * 60, 30 * 60)
    times = ("2027-01-03T03:00Z", "2027-01-03T23:00Z", "2027-01-04T05:59Z", "2027-01-04T06:00Z", "2027-01-04T23:00Z")
    assert [wanted(each, sunday_night) for each in times] == [0, 1, 1, 0, 0]


@pytest.mark.parametrize(("day", "hours"), [("2027-03-13", 7), ("2027-11-06", 9)])
def test_a_night_in_which_the_clock_changes_is_an_hour_shorter_or_longer(day, hours):
    night = Window(1, (5,), 22 * 60, 30 * 60, "America/New_York")
    start = datetime.fromisoformat(f"{day}T12:00Z").timestamp()
    assert sum(spare.wanted([night], start + 60 * minute) for minute in range(1440)) == 60 * hours + 10


def test_overlapping_windows_and_the_minimum_do_not_add_up():
    assert wanted("2027-03-12T12:00-05:00", Window(1), OFFICE) == 2
    office_hours = 5 * (11 + 10 / 60)
    assert spare.weekly_node_hours([Window(1), OFFICE], 0) == pytest.approx(168 + office_hours)
    assert spare.weekly_node_hours([Window(1), OFFICE], 1) == pytest.approx(office_hours)
