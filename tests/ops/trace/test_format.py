import csv
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpufleet.ops.simulate.inputs import Request
from gpufleet.ops.trace import example, reader, table
from gpufleet.ops.trace.reader import TraceError, parse, read
from gpufleet.ops.trace.writer import write

HEADER = "time,user,region,type,gpus,hours,used_hours\n"
CLEAN = HEADER + "2026-03-02T09:00:00Z,José,us-east-2,h100,8,4,1.125\n2026-03-02T09:10:00Z,bob,us-west-2,t4,1,0.5,\n"
REQUESTS = [Request(0, "José", "us-east-2", "h100", 8, 4, 1.125), Request(600, "bob", "us-west-2", "t4", 1, 0.5)]
START = datetime(2026, 3, 2, 9, tzinfo=UTC).timestamp()
_, FIRST, SECOND = CLEAN.splitlines(keepends=True)


def problems(text):
    with pytest.raises(TraceError) as raised:
        parse("t.csv", text)
    return raised.value.problems


def row(time="0", user="ann", region="us-east-2", type="h100", gpus="1", hours="1", used_hours=""):
    return ",".join((time, user, region, type, gpus, hours, used_hours)) + "\n"


SAVED = {
    "clean": CLEAN.encode(),
    "Excel's UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "title": f"sep=,\nOur time, by user\n,,,\n{CLEAN},,,,,,\n \n".encode(),
    "pasted": f"```csv\n{HEADER}# Monday\n{FIRST}{SECOND}```".encode(),
    "typed": CLEAN.replace("used_hours", "Used Hours").replace("h100", "H100").replace(",", " , ").encode(),
    "decomposed": CLEAN.replace("é", "e\u0301").encode(),
    "unsorted": (HEADER + SECOND + FIRST).encode(),
    "reordered": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()).encode(),
    "short row": CLEAN.replace("0.5,", "0.5").encode(),
    "number formats": CLEAN.replace(",8,4,", ',"8.00",4E+00,').encode(),
    "sheet's dates": CLEAN.replace("2026-03-02T09", "2026/3/2 9").replace(":00Z", "").encode(),
    "offsets": CLEAN.replace("09:10:00Z", "14:40:00+05:30").encode(),
    "Unix times": CLEAN.replace("2026-03-02T09:00:00Z", "1772442000")
    .replace("2026-03-02T09:10:00Z", "1772442600")
    .encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_trace_reads_the_same_however_it_was_saved(form, tmp_path):
    (tmp_path / "t.csv").write_bytes(SAVED[form])
    trace = read(tmp_path / "t.csv")
    assert (trace.requests, trace.start, trace.dated, trace.warnings) == (REQUESTS, START, True, [])


def test_seconds_count_from_a_mondays_midnight_and_equal_times_keep_their_order():
    trace = parse("t.csv", HEADER + row("90", "zoe") + row("90", "ann") + row("30.5", "bob"))
    assert [(each.time, each.user) for each in trace.requests] == [(30.5, "bob"), (90, "zoe"), (90, "ann")]
    assert (f"{datetime.fromtimestamp(trace.start, UTC):%a %H:%M}", trace.dated) == ("Mon 00:00", False)


def test_an_unknown_column_is_named_since_it_may_be_a_misspelt_one():
    trace = parse("t.csv", CLEAN.replace("used_hours", "used"))
    assert trace.warnings == ["t.csv has columns that are ignored: used"]
    assert trace.requests[0].used_hours is None


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        ({"hours": "NaN"}, "line 3, hours: NaN is not a number"),
        ({"used_hours": "inf"}, "line 3, used_hours: inf is not a number"),
        ({"used_hours": "#DIV/0!"}, "line 3, used_hours: #DIV/0! is not a number"),
        ({"hours": "1e999"}, "line 3, hours: 1e999 is too large"),
        ({"hours": "9000"}, "line 3, hours: 9000 hours is over the limit of 366 days"),
        ({"hours": "-1"}, "line 3, hours: -1 is negative"),
        ({"time": "-5"}, "line 3, time: -5 is negative"),
        ({"gpus": "0.5"}, "line 3, gpus: 0.5 is not a whole number"),
        (
            {"hours": '"1,500"'},
            "line 3, hours: 1,500 has a separator that may mark thousands or decimals; write 1500 or",
        ),
        ({"used_hours": "1,5"}, "line 3: 5 is beyond the last column"),
        ({"type": "h1000"}, "line 3, type: h1000 is not a machine type; did you mean h100?"),
        ({"region": "ohio"}, "line 3, region: ohio is not an AWS region"),
        ({"user": "", "gpus": ""}, "line 3, user, gpus: no value"),
        ({"user": "a\x1b[2J"}, 'line 3, user: "a\\u001b[2J" has a line break or control character'),
        ({"user": '"ann'}, "line 3, user: "),
        ({"time": "01/02/2026 09:00"}, "line 3, time: 01/02/2026 09:00 may have the day or the month first"),
        ({"time": "2026-02-30"}, "line 3, time: 2026-02-30 is neither a time"),
        ({"time": "9999-12-31"}, "line 3, time: 9999-12-31 is too far from today"),
        ({"time": "2026-03-02"}, "line 3, time: 2026-03-02 is written unlike line 2"),
        ({"time": "40000000"}, "line 3, time: is 463 days after second 0, and the limit is 366"),
    ],
)
def test_a_bad_value_is_named_by_line_and_column(cells, problem):
    assert problems(HEADER + row() + row(**cells) + row())[0].startswith(problem)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "the file is empty"),
        (row(), "no header"),
        (HEADER, "line 1: no request follows the header"),
        ("Title\n" + CLEAN.replace("gpus", "count"), "line 2: the header lacks gpus"),
        (CLEAN.replace("used_hours", "Hours"), "line 1: the header has hours twice"),
        (CLEAN.replace("09:00:00Z", "09:00+01:00").replace(":00Z", ""), "may be in another time zone than line 2"),
        (CLEAN.replace("2026", "2016", 1), "days after line 2 (2016-03-02 09:00 UTC)"),
        (CLEAN.replace(",", ";").replace("0.5", "0,5"), "line 2, used_hours: 1.125 has a separator"),
        (HEADER + row(user='"ann') + row() * 10_000, "line 2: field larger than field limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_that_is_no_trace_or_is_ambiguous_says_why(text, problem):
    (found,) = problems(text)
    assert problem in found


def test_lines_are_counted_as_an_editor_does_and_only_the_first_problems_are_listed():
    header = HEADER.replace("\n", ",note\n")
    found = problems(f'Title\n{header}{row()[:-1]},"two\nlines"\n\n' + row(gpus="x") * 50)
    assert (found[0], found[-1]) == ("line 6, gpus: x is not a number", "the lines after 25 were not checked")


def test_a_trace_past_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    assert len(parse("t.csv", HEADER + row() * 3).requests) == 3
    assert problems(HEADER + row() * 4) == ["line 5: over the limit of 3 requests; take a shorter period"]
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(reader.MAX_BYTES + 1)
    with pytest.raises(TraceError, match="larger than the limit of 16,384 KiB"):
        read(tmp_path / "t.csv")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text("=+-@';,\" a#é", min_size=1, max_size=8).filter(lambda name: name == name.strip()))
def test_any_name_survives_a_round_trip_and_is_no_formula_in_a_spreadsheet(name):
    requests = [Request(0, name, "us-east-2", "h100", 16, 24, 0, 2.5, 0.25, False), *REQUESTS]
    text = write(requests, START)
    assert parse("t.csv", text).requests == requests
    for separator in ",;":
        cells = [cell for line in csv.reader(text.splitlines(), delimiter=separator) for cell in line]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_the_shipped_trace_is_the_generated_one(golden):
    golden("stacks/prod.trace.csv", write(example.generate(example.PROD, days=7)))
