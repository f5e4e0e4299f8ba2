apiVersion: kubefault/v1
kind: Plan
description: Ten kinds of trouble at random, for kubefault shrink to cut down.
seed: 1
rules:
  - {name: slow-reads, match: {link: kube, verb: read}, when: {probability: 0.5}, fault: {delay: {p50: 20ms, p99: 200ms}}}
  - {name: slow-answers, match: {link: kube, verb: write}, when: {probability: 0.5}, fault: {delay: {duration: 50ms, phase: response}}}
  - {name: failed-reads, match: {link: kube, verb: get}, when: {probability: 0.2}, fault: {error: internal}}
  - {name: throttled-lists, match: {link: kube, verb: list}, when: {probability: 0.2}, fault: {error: too-many-requests}}
  - {name: refused-creates, match: {link: kube, verb: create}, when: {probability: 0.3}, fault: {error: unavailable}}
  - {name: lost-replies, match: {link: kube, verb: write}, when: {probability: 0.3}, fault: {timeout: {after: 100ms, commit: true}}}
  - {name: reset-reads, match: {link: kube, verb: read}, when: {probability: 0.1}, fault: reset}
  - {name: closed-watches, match: {link: kube}, when: {probability: 0.5}, fault: {watch: close}}
  - {name: late-events, match: {link: kube}, when: {probability: 0.5}, fault: {watch: {lag: 200ms}}}
  - {name: thin-pipe, match: {link: kube, verb: read}, when: {probability: 0.5}, fault: {bandwidth: 64KiB/s}}
