# Every setting of the first plan format. Never edit it: later releases have to open it as it is.
apiVersion: kubefault/v1
kind: Plan
description: Every setting.
seed: 7
x-etcd: &etcd {link: etcd}
rules:
  - name: match-on-etcd
    description: All fields of the link.
    optional: true
    match:
      link: etcd
      listener: etcd-1
      upstream: "10.0.0.1:2379"
      source: [10.0.0.0/8, "::1"]
      client: apiserver-*
      userAgent: grpc-go/*
      header: {hasleader: "true"}
      verb: read
      group: apps
      resource: deployments
      namespace: default
      name: [a, b]
      method: Range
      key: /registry/*
      serializable: false
      not: [{name: b}]
    when: {after: 10s, for: 1m30s, every: 5m, skip: 1, probability: 0.5, count: 3}
    fault: {delay: 200ms}
  - name: match-on-kube
    match: {link: kube, verb: patch, resource: nodes, subresource: status, path: /api/*, query: {timeout: 10s}}
    when: {manual: true, trigger: {verb: watch, event: DELETED}, nth: [3, 17]}
    fault: {error: {preset: too-many-requests, code: 503, message: busy, reason: Busy, retryAfter: 2s}}
  - {name: on-tcp, match: {link: tcp}, when: {trigger: {rule: match-on-kube}}, fault: {bandwidth: 1MiB/s}}
  - {name: jitter, match: *etcd, fault: {delay: {duration: 1s, jitter: 100ms, phase: response}}}
  - {name: log-normal, match: *etcd, fault: {delay: {p50: 10ms, p99: 1s}}}
  - {name: preset, match: *etcd, fault: {error: no-leader}}
  - {name: own-error, match: *etcd, fault: {error: {code: DataLoss, message: corrupt, commit: true}}}
  - {name: no-retry, match: {link: kube}, fault: {error: {preset: unavailable, retryAfter: none}}}
  - {name: timeout, match: *etcd, fault: timeout}
  - {name: late, match: *etcd, fault: {timeout: {after: 2s, commit: {after: 10s}}}}
  - {name: hang, match: *etcd, fault: {hang: {commit: true}}}
  - {name: reset, match: *etcd, fault: {reset: {code: REFUSED_STREAM, commit: false}}}
  - {name: frozen, match: *etcd, fault: {stale: frozen}}
  - {name: age, match: *etcd, fault: {stale: {age: 10s}}}
  - {name: rewind, match: *etcd, fault: {rewind: {versions: 2}}}
  - {name: conflict, match: *etcd, when: {count: 1}, fault: conflict}
  - {name: hold, match: *etcd, fault: {watch: hold}}
  - {name: lag, match: *etcd, fault: {watch: {lag: 5s}}}
  - {name: close, match: *etcd, fault: {watch: close}}
  - {name: expire, match: *etcd, fault: {watch: expire}}
  - {name: watch-error, match: *etcd, fault: {watch: {error: no-leader}}}
  - {name: drop, match: *etcd, fault: {watch: {mode: drop, heal: none}}}
  - {name: duplicate, match: *etcd, fault: {watch: duplicate}}
  - {name: strip, match: *etcd, fault: {watch: stripPrevKv}}
  - {name: refuse, match: *etcd, fault: {partition: refuse}}
  - name: one-way
    match: *etcd
    fault: {partition: {mode: blackhole, direction: response, connections: existing, heal: reset}}
  - {name: graceful, match: *etcd, fault: {goaway: graceful}}
  - {name: calm, match: *etcd, fault: {goaway: {code: ENHANCE_YOUR_CALM}}}
