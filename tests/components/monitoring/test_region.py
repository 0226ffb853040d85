import json
import re

import pytest

from gpufleet.components.monitoring import chart
from gpufleet.lambdas.manifest import FUNCTIONS
from gpufleet.ops.cost.estimate import estimate
from gpufleet.spec.config.errors import ConfigError
from gpufleet.spec.config.layout import resolve_region
from gpufleet.spec.config.parse import parse
from gpufleet.spec.prices import shipped

PASSWORD = "a-password-that-nobody-may-see"
REMOTE = {"url": "https://metrics.example.com/api/prom/push", "username": 123456, "password": PASSWORD}


def alarms(graph, region=None):
    return {each.name.rpartition("-monitoring-")[2]: each.inputs for each in graph.all(":MetricAlarm", region)}


def test_a_region_has_only_applicable_alarms_and_all_use_its_topic(prod):
    always = {"dead-letters", "lambda-errors", "stalled", "gpu-fault", "blind-spot", "long-wait"}
    always |= {"failed-launches", "failed-starts", "empty-node"}  # Both regions have an elastic pool.
    more = {"empty-warm-pool", "short-pool", "capacity-ending", "stale-prebuild"}
    assert (alarms(prod, "us-west-2").keys(), alarms(prod, "us-east-2").keys()) == (always, always | more)
    topic = prod.one(":Topic", region="us-east-2")
    assert all(topic.urn in alarm.depends_on for alarm in prod.all(":MetricAlarm", "us-east-2"))


def test_the_alarms_name_the_queue_and_the_functions_that_are_deployed(prod):
    found = alarms(prod, "us-east-2")
    dead_letters = prod.one(":Queue", "dead-letters", "us-east-2")
    assert found["dead-letters"]["dimensions"] == {"QueueName": dead_letters.inputs["name"]}
    *counted, total = found["lambda-errors"]["metricQueries"]
    watched = {query["metric"]["dimensions"].get("FunctionName") for query in counted} - {None}
    assert watched == {function.inputs["name"] for function in prod.all(":Function", "us-east-2")}
    assert re.findall(r"m\d+", total["expression"]) == [query["id"] for query in counted]
    # CloudWatch's limit for an alarm.
    assert len(FUNCTIONS) < len(counted) <= 10


def test_monitoring_is_priced_and_an_idle_spot_region_costs_under_500_dollars(prod):
    region = estimate(prod.resources, shipped()).within("us-west-2")
    own = [line.at_rest.usd for line in region.lines if re.match("Prometheus|CloudWatch", line.charge.label)]
    assert len(own) == 2 and all(own)
    assert region.at_rest.usd < 500 and not region.at_rest.unknown


def test_prometheus_grows_with_the_fleet_but_leaves_half_of_its_node(settings):
    def mebibytes(nodes):
        settings["regions"]["us-west-2"]["pools"]["t4"]["size"] = {"max": nodes}
        return int(chart.resources(resolve_region(parse(settings), "us-west-2"))["limits"]["memory"].removesuffix("Mi"))

    assert mebibytes(1) < mebibytes(50) < mebibytes(300) == 8 * 1024


def test_the_remote_password_is_only_in_a_secret_that_the_chart_refers_to(planned, settings):
    graph = planned(settings | {"monitoring": {"remoteWrite": REMOTE, "emails": ["Ops@Example.com"]}})
    secret, release = graph.one(":Secret", "-monitoring"), graph.one(":Release", "-monitoring")
    (remote,) = release.inputs["values"]["prometheus"]["prometheusSpec"]["remoteWrite"]
    assert {key["name"] for key in remote["basicAuth"].values()} == {secret.inputs["metadata"]["name"]}
    assert secret.urn in release.depends_on
    assert PASSWORD not in json.dumps([each.inputs for each in graph.resources if each is not secret], default=str)
    assert graph.one(":TopicSubscription").inputs["endpoint"] == "ops@example.com"


def test_disabling_monitoring_removes_it_and_changes_only_lambda_settings_and_the_system_pools_zones(
    planned, settings, small
):
    off = planned(settings | {"monitoring": {"prometheus": False, "alarms": False}})
    added, _, altered = small.changes(off)
    assert [each.type for each in off.resources if "-monitoring" in each.name] == ["gpufleet:index:Monitoring"]
    assert altered.pop("Group fleet-us-west-2-system") == {"availabilityZoneDistribution"}
    assert not added and {name.split()[0] for name in altered} <= {"Function", "Alias"}


@pytest.mark.parametrize(
    ("monitoring", "message"),
    [
        ({"prometheus": False, "idleReclaim": {}}, "idleReclaim needs Prometheus"),
        ({"alarms": False, "emails": ["a@example.com"]}, "emails would get nothing"),
        ({"emails": ["ops"]}, "not an email address"),
        ({"idleReclaim": {"idleMinutes": 0}}, "from 15 to 1440"),
        ({"remoteWrite": REMOTE | {"url": "http://metrics.example.com"}}, "in the clear"),
        ({"remoteWrite": REMOTE | {"password": None}}, "no password"),
        ({"remoteWrite": REMOTE | {"password": f"{PASSWORD}\nmore"}}, "not one line"),
    ],
)
def test_invalid_settings_are_rejected_without_showing_the_password(settings, monitoring, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        parse(settings | {"monitoring": monitoring})
    assert PASSWORD not in str(refusal.value)
