"""The agent always reports on a ref, since a job's reservation waits for that."""

import pytest

from gpufleet.spec import buildcache, podstate

pytestmark = pytest.mark.tools

ABSENT = buildcache.Project("/absent.git", "main", "app", git_cache="http://127.0.0.1:0").to_json()


@pytest.mark.parametrize(
    ("project", "disk", "said"),
    [
        (ABSENT, "", "Nothing was staged for pr/1: "),
        (ABSENT, "work", "never staged into a disk"),
        ("{}", "", "Nothing was staged: TypeError"),
        (None, "", "no build cache"),
    ],
    ids=["no first tree", "a disk", "a crash", "no build cache"],
)
def test_a_ref_that_is_not_staged_is_reported(start, pod, eventually, project, disk, said):
    if project:
        pod["spec"]["containers"][0]["env"].append({"name": buildcache.PROJECT_VARIABLE, "value": project})
    state = podstate.DesiredState("r-1", "ada", "ada-gh", (), "2999-01-01T00:00:00Z", ref="pr/1", disk=disk)
    pod["metadata"]["annotations"][podstate.DESIRED_ANNOTATION] = state.to_json()

    machine = start(pod)
    eventually(lambda: podstate.SOURCE_TOPIC in machine.reports(), machine.devpod.logs)
    report = machine.reports()[podstate.SOURCE_TOPIC]
    assert (report["ok"], said in report["message"]) == (False, True), report
    assert not (machine.volume("home") / ".app-staging").exists()
