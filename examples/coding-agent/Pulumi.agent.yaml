# A fleet whose dev image has Claude Code, which calls Amazon Bedrock with the pods' role. See docs/dev-image.md.
config:
  gpufleet:accountId: "123456789012"
  gpufleet:devImage:
    dockerfile: examples/coding-agent/image/Dockerfile
  gpufleet:podRole:
    policies: [arn:aws:iam::123456789012:policy/coding-agent]
  gpufleet:regions:
    us-east-2:
      pools:
        l4: {type: l4, size: {max: 2}}
