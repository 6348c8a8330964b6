"""A Kubernetes cluster for tests: its real control plane, and a stand-in for the kubelet."""
