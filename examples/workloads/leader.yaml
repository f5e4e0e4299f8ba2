apiVersion: kubefault/v1
kind: Scenario
description: A controller-manager with its usual leader election gives a new namespace its account. The target is `kcm`.
lab:
  kubernetes: "${{ version }}"
  controllerManagers: [{name: kcm, flags: [--controllers=serviceaccount, --leader-elect=true]}]
steps:
  - expect: {objects: {resource: serviceaccounts, namespace: default}, within: 30s}
  - run: kubectl create namespace shop
  - expect: {objects: {resource: serviceaccounts, namespace: shop}, within: 30s}
cases:
  old: {vars: {version: 1.20.3}}
  fixed: {vars: {version: 1.21.2}}
