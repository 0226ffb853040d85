from gpufleet.lambdas.clients.instance_status import InstanceStatuses, read_statuses
from gpufleet.sandbox.aws.instance_status import EVENT_TAG


def test_a_tag_schedules_an_event_that_the_reconciler_reads_over_the_wire(aws):
    ec2 = aws.client("ec2")
    image = ec2.register_image(Name="retiring")["ImageId"]
    launched = ec2.run_instances(ImageId=image, InstanceType="m7i.xlarge", MinCount=2, MaxCount=2)["Instances"]
    ids = [each["InstanceId"] for each in launched]
    ec2.create_tags(Resources=ids[:1], Tags=[{"Key": EVENT_TAG, "Value": "instance-stop 2027-01-15T08:00Z"}])
    assert read_statuses(ec2, ids, 0) == InstanceStatuses({ids[0]: (1_800_000_000, "instance-stop")})

    ec2.terminate_instances(InstanceIds=ids)
    assert read_statuses(ec2, ids, 0) == InstanceStatuses()
