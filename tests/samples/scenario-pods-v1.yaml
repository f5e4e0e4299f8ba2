apiVersion: kubefault/v1
kind: Scenario
lab:
  pods: simulated
  certManager: simulated
  programs:
    - {name: reader, command: kubectl get pods, serviceAccount: default/default}
    - {name: operator, command: ./manager, deployment: system/operator, container: manager, start: false}
steps:
  - run: kubectl apply -f manifests.yml
  - start: operator
  - {pod: db-0, becomes: unready}
  - {pod: backups/job-*, becomes: failed, next: true}
