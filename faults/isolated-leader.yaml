apiVersion: kubefault/v1
kind: Plan
description: Every minute, the member that leads etcd is cut off from the others for 15 seconds. They elect another.
rules:
  - name: cut-off
    match: {link: peer, from: leader}
    when: {for: 15s, every: 1m}
    fault: {partition: {mode: blackhole, heal: reset}}
