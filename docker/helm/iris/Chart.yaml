apiVersion: v2
name: iris
description: A multi-tenant ingress router that keeps each tenant on its own shuffle shards
version: 0.1.0
appVersion: "0.1.0"
# The image has no shell, so the pause before stopping is the kubelet's own.
kubeVersion: ">=1.30.0-0"
