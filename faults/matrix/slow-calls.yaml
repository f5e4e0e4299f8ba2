apiVersion: kubefault/v1
kind: Plan
description: Reads and writes take about 50 ms longer, and a few take a second.
rules:
  - name: slow
    match: {link: kube, verb: [read, write], resource: "*"}
    fault: {delay: {p50: 50ms, p99: 1s}}
