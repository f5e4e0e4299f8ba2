apiVersion: kubefault/v1
kind: Plan
description: A few reads that accept old data, with resourceVersion=0, get it.
rules:
  - name: one-write-behind
    match: {link: kube, verb: read, query: {resourceVersion: "0"}}
    when: {count: 5}
    fault: {stale: {versions: 1}}
