apiVersion: v2
name: chancery
description: A highly available control plane for Envoy
type: application
version: 0.2.0
appVersion: 0.2.0
# For minReadySeconds on a StatefulSet.
kubeVersion: ">=1.25.0-0"
