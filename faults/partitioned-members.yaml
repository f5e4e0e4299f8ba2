apiVersion: kubefault/v1
kind: Plan
description: No etcd member reaches any other, so there is no quorum. The apiserver's health probes fail too.
rules:
  - name: all-cut-off
    match: {link: peer}
    fault: {partition: {mode: blackhole, heal: reset}}
