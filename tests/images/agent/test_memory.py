import json

import pytest

from gpufleet.images.agent import memory

GIB = 2**30


@pytest.mark.parametrize(("limit", "own"), [("memory.max", "anon"), ("memory.limit_in_bytes", "rss")])
def test_a_pod_is_warned_once_as_it_nears_its_limit_and_never_for_its_page_cache(tmp_path, capsys, limit, own):
    (tmp_path / limit).write_text(f"{100 * GIB}\n")
    warned, seen = None, []
    for used, shared in [(10, 0), (50, 39), (50, 41), (85, 0), (95, 0), (79, 0), (85, 0)]:
        cached = (100 - used) * GIB
        (tmp_path / "memory.stat").write_text(f"{own} {used * GIB}\nfile {cached}\nshmem {shared * GIB}\n")
        warned = memory.warn(tmp_path, warned)
        seen.append(warned)

    assert seen == [False, False, True, True, True, False, False]
    reports = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [report["ok"] for report in reports] == [True, False, True]
    assert "90% of its 100 GiB" in reports[1]["message"]


def test_a_container_with_no_limit_is_never_short(tmp_path):
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "memory.stat").write_text(f"anon {GIB}\n")
    assert not memory.warn(tmp_path, None)
