import itertools
import json

import pytest

MISSING = object()
SECRET = "s" * 32


def altered(body, path, value):
    *parents, last = (
        int(part) if part.isdigit() else part for part in path.replace("[", ".").replace("]", "").split(".")
    )
    inner = body
    for part in parents:
        inner = inner[part]
    if value is MISSING:
        del inner[last]
    else:
        inner[last] = value
    return body


FAULTS = {
    "server": [MISSING, "linux", None],
    "server.platform": [MISSING, " ", 7, "p" * 257],
    "server.arch": [MISSING],
    "server.system": [[]],
    "job": [MISSING, []],
    "job.jobId": [MISSING, "12", True, 1.5, -1, float("nan"), float("inf"), 10**400],
    "job.count": [MISSING, 0, 9, "two", None],
    "job.test": [MISSING, 3],
    "job.exclusive": ["yes"],
    "job.timestamp": ["noon"],
    "job.leaseSeconds": [0],
    "gpu": [MISSING, [], {}, [{}] * 65],
    "gpu[1]": [3],
    "gpu[1].index": [MISSING, 0, -1, "one"],
    "gpu[1].uuid": [MISSING, "", "GPU-a-0", "a\nb"],
    "gpu[7].memUsed": [MISSING, "lots", -1, True, float("inf"), "1e999"],
    "gpu[2].util": [[]],
}


def test_a_malformed_request_gets_a_400_that_names_the_field_and_takes_nothing(service):
    for field, values in FAULTS.items():
        for value in values:
            status, answer = service.send("/get", altered(service.body(1, 1), field, value))
            assert (status, answer["field"]) == (400, field), value
            assert answer["error"].startswith(f"{field} ")
    assert service.send("/release", altered(service.body(1), "job.jobId", MISSING))[1]["field"] == "job.jobId"
    assert service.send("/info")[1]["hosts"] == []


def test_a_body_that_is_not_a_request_is_refused(service):
    for body in (b"", b"{", b"[]", b"\xff\xfe\xfd", b"[" * 100_000, b"9" * 5000):
        status, answer = service.send("/get", body)
        assert (status, answer["field"]) == (400, "body")
    assert service.send("/get", b" " * 2_000_000)[0] == 413
    assert service.raw(b"POST /get HTTP/1.0\r\nContent-Length: -1\r\n\r\n")[1]["field"] == "Content-Length"


def test_metrics_are_read_as_scripts_send_them(service):
    body = service.body(1, 4)
    for gpu, used in zip(
        body["gpu"], ["9000 MiB", 9000.0, " 9000", "[N/A]", float("nan"), None, 0.0, "0"], strict=True
    ):
        gpu |= {"memUsed": used, "index": str(gpu["index"]), "util": "0 %"}
    body["gpu"].reverse()
    assert service.ids("//get/", b"\xef\xbb\xbf" + json.dumps(body, indent=2).encode()) == "3,4,5,6"


def test_a_gpu_with_an_error_in_any_field_is_given_to_nobody_and_stops_no_other(service):
    errors = itertools.cycle(["[GPU requires reset]", "[Unknown Error]", "ERR!", "GPU is lost", "[Some new error]"])
    cases = [*zip(service.body(0, 1)["gpu"][0], errors, strict=False), ("uuid", "N/A"), ("recoveryAction", "Reset")]
    for job, (field, reading) in enumerate(cases):
        body = service.body(job, 1, host=f"h{job}", gpus=range(2))
        body["gpu"][0][field] = reading
        assert service.send("/get", body) == (
            200,
            {"gpuIds": "1", "warning": f"GPU 0 is not used: {field} reads {reading}"},
        )
        assert service.send("/get", altered(body, "job.test", "next"))[1]["gpuIds"] == "-1"
    assert "GPU 0 GPU-h2-0: not leased, faulty: memUsed reads ERR!" in service.send("/info?plain=true")[1]


def test_readings_that_a_sound_gpu_lacks_are_no_fault(service):
    body = service.body(1, 1, gpus=range(1))
    body["gpu"][0] |= {"util": "[N/A]", "memUsed": "[Insufficient Permissions]", "temperature": "[Not Supported]"}
    body["gpu"][0] |= {"displayMode": "[Requested functionality has been deprecated]", "recoveryAction": "None"}
    assert service.ids("/get", body) == "0"


def test_a_job_that_needs_a_faulty_gpu_waits_for_its_reset_and_blocks_nobody(service):
    def get(job, count, **broken):
        body = service.body(job, count, gpus=range(2))
        body["gpu"][1] |= broken
        return service.send("/get", body)[1]["gpuIds"]

    assert [get(1, 2, pstate="ERR!"), get(2, 1, pstate="ERR!"), service.release(2), get(1, 2)] == [
        "-1",
        "0",
        "0",
        "0,1",
    ]
    assert "faulty" not in service.send("/info?plain=true")[1]
    lost = altered(service.body(3, 1, gpus=range(1)), "gpu[0].uuid", "[GPU is lost]")
    assert service.send("/get", lost)[1]["gpuIds"] == "-1"


def test_a_body_may_come_in_chunks(service):
    body = json.dumps(service.body(1, 1)).encode()
    chunks = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:90], body[90:], b""))
    head = b"POST /get HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n"
    assert service.raw(head + chunks) == (200, {"gpuIds": "0"})
    assert service.raw(head + b"zz\r\n")[0] == 400


def test_other_paths_and_methods_list_the_valid_ones(service):
    assert service.send("/") == (404, {"error": "the paths are /get, /release, /renew, /info"})
    assert service.send("/get") == (405, {"error": "/get takes POST"})
    assert service.send("/info?plain=maybe")[1]["field"] == "plain"


def test_info_is_an_object_or_a_readable_string_of_one_platform(service):
    service.get(1, 2, gpus=range(3), test="a\n::error::b"), service.get(2, 3, gpus=range(3))
    service.get(3, 1, host="b", platform="other")
    service.now += 30
    (host,) = service.send("/info?platform=linux-h100")[1]["hosts"]
    assert [gpu["job"] and gpu["job"]["jobId"] for gpu in host["gpus"]] == [1, 1, None]
    assert [(job["jobId"], job["count"], job["seconds"]) for job in host["waiting"]] == [(2, 3, 30)]
    assert service.send("/info?platform=linux-h100&plain=true")[1].splitlines() == [
        "linux-h100: 1 of 3 GPUs not leased, 1 waiting",
        "  GPU 0 GPU-a-0: job 1 (a?: :error: :b), count 2, for 30 s",
        "  GPU 1 GPU-a-1: job 1 (a?: :error: :b), count 2, for 30 s",
        "  GPU 2 GPU-a-2: not leased",
        "  1. waits: job 2 (unit), count 3, for 30 s",
    ]
    assert service.send("/info?platform=none&plain=True")[1] == "No host of platform none has asked for GPUs."
    assert len(service.send("/info")[1]["hosts"]) == 2
    service.now += 8 * 24 * 3600
    assert service.send("/info")[1]["hosts"] == []


@pytest.mark.parametrize("base", ["", "/wrong", f"/{SECRET[:-1]}", f"/{SECRET}s", f"/x/{SECRET}"])
def test_nothing_is_served_without_the_secret(serve, sqlite, base):
    service = serve(sqlite, SECRET)
    for path, body in (("/get", service.body(1, 1)), ("/get", b"{"), ("/info", None), ("/", None)):
        assert service.send(base + path, body)[0] == 403
    assert service.ids(f"/{SECRET}/get", service.body(2, 1)) == "0"


def test_a_failure_is_logged_without_the_secret(serve, sqlite, caplog, capsys):
    service = serve(sqlite, SECRET)
    sqlite.close()
    assert service.send(f"/{SECRET}/get", service.body(1, 1))[0] == 503
    assert "closed database" in caplog.text
    assert SECRET not in caplog.text + capsys.readouterr().err
