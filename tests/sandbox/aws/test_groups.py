import base64
from dataclasses import replace

import pytest
from botocore.exceptions import ClientError

from gpufleet.lambdas.clients.pools import Launch, Pools
from gpufleet.spec.catalogue import INSTANCES
from gpufleet.spec.names import Names
from gpufleet.spec.settings import Choice

from ...lambdas.harness.world import pool, settings_for
from .test_images import stock_ami


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def test_an_instance_runs_the_version_that_its_group_had_at_launch(aws):
    ec2, autoscaling = aws.client("ec2"), aws.client("autoscaling")
    data = {"ImageId": stock_ami(aws), "InstanceType": "c7g.4xlarge"}
    name, group = {"LaunchTemplateName": "pool"}, {"AutoScalingGroupName": "pool"}
    ec2.create_launch_template(**name, LaunchTemplateData={**data, "UserData": encoded("first")})
    ec2.create_launch_template_version(**name, LaunchTemplateData={**data, "UserData": encoded("second")})
    [subnet] = aws.subnets("usw1-az3")
    autoscaling.create_auto_scaling_group(
        **group, MinSize=1, MaxSize=2, VPCZoneIdentifier=subnet, LaunchTemplate={**name, "Version": "1"}
    )
    autoscaling.update_auto_scaling_group(**group, DesiredCapacity=2, LaunchTemplate={**name, "Version": "2"})

    def user_data(version):
        tag = {"Name": "tag:aws:ec2launchtemplate:version", "Values": [version]}
        [instance] = ec2.describe_instances(Filters=[tag])["Reservations"][0]["Instances"]
        return ec2.describe_instance_attribute(InstanceId=instance["InstanceId"], Attribute="userData")["UserData"]

    assert [user_data(version)["Value"] for version in "12"] == [encoded("first"), encoded("second")]
    with pytest.raises(ClientError, match="between 1 and 2"):
        autoscaling.set_desired_capacity(**group, DesiredCapacity=3)


def test_an_instance_is_scaled_in_once_it_loses_its_protection(aws):
    ec2, autoscaling, group = aws.client("ec2"), aws.client("autoscaling"), {"AutoScalingGroupName": "busy"}
    data = {"ImageId": stock_ami(aws), "InstanceType": "c7g.4xlarge"}
    ec2.create_launch_template(LaunchTemplateName="busy", LaunchTemplateData=data)
    [subnet] = aws.subnets("usw1-az3")
    autoscaling.create_auto_scaling_group(
        **group, MinSize=1, MaxSize=1, VPCZoneIdentifier=subnet, LaunchTemplate={"LaunchTemplateName": "busy"}
    )

    def instances():
        [found] = autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=["busy"])["AutoScalingGroups"]
        return [instance["InstanceId"] for instance in found["Instances"]]

    busy = instances()
    autoscaling.set_instance_protection(**group, InstanceIds=busy, ProtectedFromScaleIn=True)
    autoscaling.update_auto_scaling_group(**group, MinSize=0, MaxSize=0, DesiredCapacity=0)
    assert instances() == busy
    autoscaling.set_instance_protection(**group, InstanceIds=busy, ProtectedFromScaleIn=False)
    assert instances() == []


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ({"UserData": encoded("x" * 16385)}, "16384 bytes"),
        ({"NetworkInterfaces": [{"NetworkCardIndex": 4}]}, "no network card 4"),
        ({"NetworkInterfaces": [{"InterfaceType": "efa-only"}]}, "primary network interface"),
        ({"NetworkInterfaces": [{"DeviceIndex": 0}], "SecurityGroupIds": ["sg-1"]}, "security groups"),
    ],
)
def test_a_template_that_ec2_could_not_launch_is_rejected(aws, data, reason):
    with pytest.raises(ClientError, match=reason):
        aws.client("ec2").create_launch_template(
            LaunchTemplateName="bad", LaunchTemplateData={"InstanceType": "p4d.24xlarge", **data}
        )


def test_a_reservation_is_active_once_a_template_targets_it(aws):
    ec2 = aws.client("ec2")
    with pytest.raises(ClientError, match=r"InvalidCapacityReservationId\.NotFound"):
        ec2.describe_capacity_reservations(CapacityReservationIds=["cr-1"])
    data = {
        "InstanceMarketOptions": {"MarketType": "capacity-block"},
        "CapacityReservationSpecification": {"CapacityReservationTarget": {"CapacityReservationId": "cr-1"}},
    }
    ec2.create_launch_template(LaunchTemplateName="block", LaunchTemplateData=data)
    [found] = ec2.describe_capacity_reservations(CapacityReservationIds=["cr-1"])["CapacityReservations"]
    assert (found["State"], found["ReservationType"]) == ("active", "capacity-block")


def test_a_group_keeps_its_zone_distribution_until_it_is_changed(aws):
    ec2, autoscaling, group = aws.client("ec2"), aws.client("autoscaling"), {"AutoScalingGroupName": "zonal"}
    ec2.create_launch_template(LaunchTemplateName="zonal", LaunchTemplateData={"ImageId": stock_ami(aws)})
    [subnet] = aws.subnets("usw1-az3")
    autoscaling.create_auto_scaling_group(
        **group, MinSize=0, MaxSize=0, VPCZoneIdentifier=subnet, LaunchTemplate={"LaunchTemplateName": "zonal"}
    )

    def strategy_after(**change):
        autoscaling.update_auto_scaling_group(**group, **change)
        [found] = autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=["zonal"])["AutoScalingGroups"]
        return found["AvailabilityZoneDistribution"]["CapacityDistributionStrategy"]

    assert strategy_after(MaxSize=1) == "balanced-best-effort"
    strategy_after(AvailabilityZoneDistribution={"CapacityDistributionStrategy": "balanced-only"})
    assert strategy_after(MaxSize=2) == "balanced-only"


TYPES, ZONES = ("c7i.4xlarge", "c7i.8xlarge"), ("usw1-az1", "usw1-az3")


def mixed_group(aws, name, **data):
    """Returns the control plane's own client for a pool of two types in two zones, and the pool."""
    listed = tuple(Choice(INSTANCES[each], ZONES) for each in TYPES)
    mixed = replace(pool(name, (0, 4), "cpu-x86", zones=ZONES), instance_type=TYPES[0], listed=listed)
    settings = settings_for(mixed)
    aws.client("ec2").create_launch_template(
        LaunchTemplateName=name, LaunchTemplateData={"ImageId": stock_ami(aws), "InstanceType": TYPES[0], **data}
    )
    template = {
        "LaunchTemplateSpecification": {"LaunchTemplateName": name},
        "Overrides": [{"InstanceType": each} for each in TYPES],
    }
    aws.client("autoscaling").create_auto_scaling_group(
        AutoScalingGroupName=settings.names.group(mixed.name),
        MinSize=0,
        MaxSize=4,
        VPCZoneIdentifier=",".join(aws.subnets(*ZONES)),
        MixedInstancesPolicy={"LaunchTemplate": template},
    )
    return Pools({"autoscaling": aws.client("autoscaling")}, settings), mixed


def test_a_group_tries_its_types_and_then_its_zones_and_reports_when_all_are_sold_out(aws, monkeypatch):
    pools, mixed = mixed_group(aws, "in-turn")
    update = {"AutoScalingGroupName": Names().group(mixed.name), "MaxSize": 4}
    aws.client("autoscaling").update_auto_scaling_group(**update)
    monkeypatch.setattr(aws.server.launches, "sold_out", set())
    offerings = [(name, zone) for zone in ZONES for name in TYPES]
    for size, offering in enumerate(offerings[:3], 1):
        aws.server.launches.sold_out.add(offering)
        pools.resize(mixed, size)
    assert [(each.instance_type, each.zone) for each in pools.groups()[mixed.name].instances] == offerings[1:]
    assert pools.failed_launch(mixed) is None

    aws.server.launches.sold_out.add(offerings[3])
    pools.resize(mixed, 4)
    assert pools.failed_launch(mixed).sold_out == ZONES
    pools.resize(mixed, 3)


def test_a_launch_in_one_zone_raises_the_desired_capacity_by_what_started(aws, monkeypatch):
    pools, mixed = mixed_group(aws, "at-once")
    sold_out = {(TYPES[0], ZONES[0]), (TYPES[1], ZONES[0]), (TYPES[0], ZONES[1])}
    monkeypatch.setattr(aws.server.launches, "sold_out", sold_out)

    assert pools.launch(Launch(mixed, ZONES[0], 3), 0).sold_out == ZONES[:1]
    assert pools.launch(Launch(mixed, ZONES[1], 3), 0) is None
    group = pools.groups()[mixed.name]
    assert (group.desired, [(i.instance_type, i.zone) for i in group.instances]) == (3, [(TYPES[1], ZONES[1])] * 3)
    with pytest.raises(ClientError, match="maximum size"):
        pools.launch(Launch(mixed, ZONES[1], 2), 0)


def test_a_mixed_instances_policy_is_rejected_with_a_spot_template(aws):
    with pytest.raises(ClientError, match="request Spot Instances"):
        mixed_group(aws, "spot", InstanceMarketOptions={"MarketType": "spot"})
