apiVersion: kubefault/v1
kind: Plan
description: One etcd follower gets its leader's messages 3 seconds late.
rules:
  - name: late-messages
    match: {link: peer, from: leader, to: follower}
    fault: {delay: 3s}
