"""`gpufleet prices refresh`, against a loopback fake of the Pricing API."""

import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from gpufleet.cli.main import app
from gpufleet.spec.config import price_table

LINUX = {"operatingSystem": "Linux", "tenancy": "Shared", "preInstalledSw": "NA", "capacitystatus": "Used"}


def product(service, family, region, usage, *tiers, unit="Hrs", **attributes):
    """In the API's form, where every value is text."""
    place = {"regionCode": region, "location": "a place"} if region else {"regionCode": "", "location": "Any"}
    attributes = {"servicecode": service, "usagetype": usage, "locationType": "AWS Region", **place, **attributes}
    dimensions = {
        f"SKU.JRTCKXETXF.{index}": {"beginRange": str(index * 3), "unit": unit, "pricePerUnit": {"USD": f"{usd:.10f}"}}
        for index, usd in enumerate(tiers)
    }
    reserved = {"priceDimensions": {"SKU.4NA7Y494T4.0": {"pricePerUnit": {"USD": "0.0100000000"}}}}
    return {
        "product": {"productFamily": family, "attributes": attributes, "sku": "SKU"},
        "serviceCode": service,
        "terms": {"OnDemand": {"SKU.JRTCKXETXF": {"priceDimensions": dimensions}}, "Reserved": {"SKU.4": reserved}},
    }


def instance(name, region, usage, usd, **attributes):
    return product("AmazonEC2", "Compute Instance", region, usage, usd, instanceType=name, **LINUX | attributes)


PRODUCTS = [
    instance("p5.48xlarge", "us-east-1", "BoxUsage:p5.48xlarge", 50),
    instance("p5.48xlarge", "us-east-1", "BoxUsage:p5.48xlarge", 60, operatingSystem="RHEL"),
    instance("p5.48xlarge", "us-east-1", "BoxUsage:p5.48xlarge", 0, marketoption="CapacityBlock"),
    instance("p5.48xlarge", "us-east-1-atl-1", "ATL1-BoxUsage:p5.48xlarge", 70, locationType="AWS Local Zone"),
    instance("p5.48xlarge", "us-gov-west-1", "UGW1-BoxUsage:p5.48xlarge", 66),
    instance("p5.48xlarge", "eu-west-1", "EU-BoxUsage:p5.48xlarge", 58),
    instance("p5e.48xlarge", "us-east-2", "USE2-BoxUsage:p5e.48xlarge", 0, marketoption="CapacityBlock"),
    instance("g9.4xlarge", "eu-west-1", "EU-BoxUsage:g9.4xlarge", 2),
    product("AmazonEC2", "NAT Gateway", "us-east-2", "USE2-NatGateway-Hours", 0.045),
    product("AmazonEC2", "NAT Gateway", "us-east-2", "USE2-RegionalNatGateway-Hours", 0.09),
    product("AmazonEC2", "NAT Gateway", "us-east-2", "USE2-NatGateway-Bytes", 0.04),
    product("AmazonEC2", "", "eu-west-1", "EU-EBS:VolumeP-Throughput.gp3", 40.96, unit="GiBps-mo", volumeApiName="gp3"),
    product("AmazonEKS", "Compute", "us-east-2", "USE2-AmazonEKS-Hours:perCluster", 0.1),
    product("AWSELB", "Load Balancer-Network", "us-east-2", "USE2-LoadBalancerUsage", 0.02),
    product("AWSELB", "Load Balancer-Network", "us-east-2", "USE2-Outposts-LoadBalancerUsage", 0.5),
    product("awskms", "Encryption Key", "us-east-2", "us-east-2-KMS-Keys", 1),
    product("AmazonCloudWatch", "Dashboard", None, "DashboardsUsageHour", 0, 3, 2),
]


class PricingApi(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert self.headers["X-Amz-Target"] == "AWSPriceListService.GetProducts"
        if request["ServiceCode"] == self.server.denied:
            return self.answer(400, {"__type": "AccessDeniedException", "Message": "not authorized"})

        def matches(each):
            fields = {"productFamily": each["product"]["productFamily"], **each["product"]["attributes"]}
            wanted = all(fields.get(term["Field"]) == term["Value"] for term in request["Filters"])
            return wanted and each["serviceCode"] == request["ServiceCode"]

        found, start = list(filter(matches, self.server.products)), int(request.get("NextToken", 0))
        more = {"NextToken": str(start + 2)} if found[start + 2 :] else {}
        page = list(map(json.dumps, found[start : start + 2]))
        return self.answer(200, {"FormatVersion": "aws_v1", "PriceList": page, **more})

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/x-amz-json-1.1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), PricingApi) as server:
        server.products, server.denied = PRODUCTS, None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        (tmp_path / "Pulumi.yaml").write_text("name: gpus")
        yield server
        server.shutdown()


def test_the_table_takes_each_regions_on_demand_price_and_no_look_alike(api, tmp_path):
    days = {datetime.now(UTC).date()}
    result = CliRunner().invoke(app, ["prices", "refresh"])
    assert result.exit_code == 0, result.output
    assert price_table.load(tmp_path).date in {*days, datetime.now(UTC).date()}
    assert price_table.load(tmp_path).usd == {
        "*": {"dashboard": 3},
        "eu-west-1": {"p5.48xlarge": 58, "g9.4xlarge": 2, "gp3-throughput": 0.04},
        "us-east-1": {"p5.48xlarge": 50},
        "us-east-2": {"eks": 0.1, "key": 1, "nat": 0.045, "nat-data": 0.04, "nlb": 0.02},
    }
    assert "p5e.48xlarge" in result.output.partition("AWS lists no price for")[2]


@pytest.mark.parametrize(
    ("products", "denied", "cause"),
    [
        (PRODUCTS, "awskms", "pricing:GetProducts"),
        ([], None, "no instance prices"),
        ([*PRODUCTS, instance("p5.48xlarge", "eu-west-1", "EU-BoxUsage:p5.48xlarge", 9)], None, "two prices for p5."),
    ],
)
def test_a_failure_leaves_the_table_as_it_was(api, tmp_path, products, denied, cause):
    api.products, api.denied = products, denied
    (tmp_path / "gpufleet-prices.json").write_text("before")
    result = CliRunner().invoke(app, ["prices", "refresh"])
    assert (result.exit_code, (tmp_path / "gpufleet-prices.json").read_text()) == (1, "before")
    assert cause in result.stderr
