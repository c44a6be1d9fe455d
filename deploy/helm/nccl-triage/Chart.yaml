apiVersion: v2
name: nccl-triage
description: Names the rank and the cause behind an NCCL timeout, and cordons bad nodes
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
