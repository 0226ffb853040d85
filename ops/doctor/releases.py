"""Checks that the region has the add-on versions and AMIs that the stack pins or launches."""

from collections.abc import Iterator
from typing import Any

from ...awsclient.calls import ignoring
from ...components.account.amis import ami_families, stock_parameter
from ...spec.autoscaling import launch_template
from ...spec.catalogue import X86_64
from ...spec.config.layout import resolve_region
from ..plan.groups import TEMPLATE
from .findings import CheckContext, Finding, failure, ok, run_check


def addons(ctx: CheckContext) -> Iterator[Finding]:
    kubernetes = resolve_region(ctx.config, ctx.region).kubernetes_version
    for addon in ctx.declared("aws:eks/addon:Addon"):
        name, pin = addon.inputs["addonName"], addon.inputs["addonVersion"]
        found = ctx.all("eks", "describe_addon_versions", "addons", addonName=name, kubernetesVersion=kubernetes)
        versions = [version["addonVersion"] for each in found for version in each["addonVersions"]]
        if pin in versions:
            yield ok(f"{name} {pin}")
        else:
            has = f"it has {', '.join(versions[:3])}" if versions else "it has none"
            fix = "upgrade gpufleet, or choose another kubernetesVersion"
            yield failure(f"EKS has no {name} {pin} for Kubernetes {kubernetes}; {has}", fix)


def amis(ctx: CheckContext) -> Iterator[Finding]:
    """Checks the system pool's stock AMI and, in the primary region, the base AMIs that are baked from."""
    config, layout = ctx.config, resolve_region(ctx.config, ctx.region)
    wanted = {(layout.kubernetes_version, X86_64, "standard", layout.ami_release)}
    if ctx.region == config.primary:
        families = (family for region in config.regions for family in ami_families(resolve_region(config, region)))
        wanted |= {(family.kubernetes_version, family.arch, family.variant, family.release) for family in families}
    for each in sorted(wanted):
        yield from run_check("the EKS AMI", _ami, ctx, stock_parameter(*each))


def _ami(ctx: CheckContext, parameter: str) -> Iterator[Finding]:
    name = parameter.split("/")[-2]
    states = []
    with ignoring("ParameterNotFound", "InvalidAMIID"):
        image = ctx["ssm"].get_parameter(Name=parameter)["Parameter"]["Value"]
        states = [each["State"] for each in ctx["ec2"].describe_images(ImageIds=[image])["Images"]]
    fix = "set amiRelease to a release of github.com/awslabs/amazon-eks-ami that has this Kubernetes version"
    yield ok(name) if states == ["available"] else failure(f"AWS does not offer {name} here", fix)


def launch_templates(ctx: CheckContext) -> Iterator[Finding]:
    """Checks the AMIs of the deployed templates. Without its AMI a pool keeps its nodes, but can start no more."""
    wanted = sorted(each.inputs["name"] for each in ctx.declared(TEMPLATE))
    named = [{"Name": "launch-template-name", "Values": wanted}]
    templates = ctx.all("ec2", "describe_launch_templates", "LaunchTemplates", Filters=named)
    if not templates:
        return
    groups = ctx.all("autoscaling", "describe_auto_scaling_groups", "AutoScalingGroups")
    used = dict(map(launch_template, groups))
    for template in templates:
        version = used.get(template["LaunchTemplateId"]) or str(template["DefaultVersionNumber"])
        yield from run_check(template["LaunchTemplateName"], _template_ami, ctx, template, version)


def _template_ami(ctx: CheckContext, template: dict[str, Any], version: str) -> Iterator[Finding]:
    what, which = f"launch template {template['LaunchTemplateName']}", template["LaunchTemplateId"]
    versions = []
    with ignoring("VersionNotFound"):
        answer = ctx["ec2"].describe_launch_template_versions(LaunchTemplateId=which, Versions=[version])
        versions = answer["LaunchTemplateVersions"]
    if not versions:
        yield failure(f"{what} has lost version {version}, which its group launches", "pulumi up --refresh")
    elif (image := versions[0]["LaunchTemplateData"].get("ImageId", "")).startswith("ami-"):
        states = []
        with ignoring("InvalidAMIID"):
            states = [each["State"] for each in ctx["ec2"].describe_images(ImageIds=[image])["Images"]]
        text = f"{what} launches {image}, which is {states[0] if states else 'deleted or disabled'}"
        yield ok(text) if states == ["available"] else failure(text, _ami_fix(ctx, template["LaunchTemplateName"]))


def _ami_fix(ctx: CheckContext, template: str) -> str:
    by_urn = {each.urn: each for each in ctx.resources}
    declared = next(each for each in ctx.declared(TEMPLATE) if each.inputs["name"] == template)
    for source in (by_urn[urn] for urn in declared.depends_on if urn in by_urn):
        if source.type in ("aws:imagebuilder/image:Image", "aws:ec2/amiCopy:AmiCopy"):
            kind = source.type.rpartition(":")[2]
            return f"make the AMI again: pulumi up --refresh --replace '**:{kind}::*{_family(source.name)}'"
    return "set amiRelease to a release that AWS still offers, and run `pulumi up`"


def _family(name: str) -> str:
    """Leaves out the component's name, which in a program of your own is not the plan's."""
    return name.removeprefix("fleet")
