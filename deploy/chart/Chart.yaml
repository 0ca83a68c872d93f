apiVersion: v2
name: imglint
description: An admission webhook that keeps GPU pods whose NCCL would fall back to TCP out of the cluster
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
