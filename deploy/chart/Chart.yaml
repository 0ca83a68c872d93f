apiVersion: v2
name: imglint
description: An admission webhook that denies or mends GPU pods that would fail, or fall back to TCP
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
