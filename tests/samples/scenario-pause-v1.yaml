apiVersion: kubefault/v1
kind: Scenario
lab:
  programs: [{name: leader, command: ./manager}]
steps:
  - pause: [leader, apiserver-1]
  - resume: leader
