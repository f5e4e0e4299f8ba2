apiVersion: kubefault/v1
kind: Plan
rules:
  - name: one-way
    match: {link: peer, from: leader, to: [follower, "etcd-*"], not: {to: etcd-3}}
    fault: {partition: {direction: request}}
  - name: late-replies
    match: {link: peer, from: etcd-1}
    fault: {delay: {duration: 200ms, phase: response}}
  - name: narrow
    match: {link: peer, to: follower}
    fault: {bandwidth: 64KiB/s}
  - name: denial
    match: {link: webhook, path: /validate, review: admission, verb: create, resource: pods, user: "system:*"}
    fault: {error: {preset: denied, code: 422, reason: Invalid, message: not today}}
  - name: no-conversion
    match: {link: webhook, review: conversion, group: example.com}
    fault: timeout
  - name: no-metrics
    match: {link: aggregated, verb: list, user: alice}
    fault: {error: unavailable}
