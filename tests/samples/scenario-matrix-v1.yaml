apiVersion: kubefault/v1
kind: Scenario
scenarioDir: ..
vars: {limit: 5s}
matrix:
  version: [1.30, 1.34.3]
  seed: [1, 2]
  exclude: [{version: 1.30, seed: 2}, {case: control, seed: 2}]
  include: [{version: 1.30, limit: 20s}, {case: faulty, version: 1.22.4, seed: 3}]
lab: {kubernetes: "${{ matrix.version }}"}
steps:
  - expect: {run: kubectl version, within: "${{ limit }}"}
cases:
  faulty:
  control: {faults: false, vars: {version: 1.34.3}}
