apiVersion: kubefault/v1
kind: Plan
description: Some writes time out. Of those, some were applied, some land late, and some are lost.
x-writes: &writes {link: etcd, verb: write, resource: "*"}
rules:
  - name: applied
    match: *writes
    when: {probability: 0.05}
    fault: {timeout: {commit: true}}
  - name: applied-late
    match: *writes
    when: {probability: 0.05}
    fault: {timeout: {commit: {after: 10s}}}
  - name: lost
    match: *writes
    when: {probability: 0.05}
    fault: timeout
