"""Real Kubernetes nodes in namespaces of their own, under the real Lambda handlers."""
