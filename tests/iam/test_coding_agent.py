"""The coding agent example's policy allows the models that its image names, and no others."""

import json
import re

import pytest

from .evaluator import allows, session
from .fleet import ACCOUNT, request

pytestmark = [pytest.mark.tools, pytest.mark.xdist_group("iam")]


@pytest.mark.parametrize("action", ["bedrock:InvokeModel", "bedrock:InvokeModelWithResponseStream"])
def test_a_pod_invokes_only_the_images_models_through_their_us_profiles(root, action):
    example = root / "examples/coding-agent"
    policy = json.loads((example / "bedrock-policy.json").read_text())
    pod = session(f"arn:aws:iam::{ACCOUNT}:role/pods", {"coding-agent": policy})

    def invokes(profile_id):
        """Bedrock authorizes the profile, and then its model in the region that the call is routed to."""
        profile = f"arn:aws:bedrock:us-east-2:{ACCOUNT}:inference-profile/{profile_id}"
        model = f"arn:aws:bedrock:us-west-2::foundation-model/{profile_id.partition('.')[2]}"
        assert not allows(pod, request(action, model), ACCOUNT)
        routed = request(action, model)._replace(keys={"bedrock:InferenceProfileArn": profile})
        return allows(pod, request(action, profile), ACCOUNT), allows(pod, routed, ACCOUNT)

    named = set(re.findall(r"_MODEL=(\S+)", (example / "image/Dockerfile").read_text()))
    assert [invokes(each) for each in named] == [(True, True)] * 3
    assert invokes(min(named).replace("us.", "global.")) == invokes("us.amazon.nova-pro-v1:0") == (False, False)
