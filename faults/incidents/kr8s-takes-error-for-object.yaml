apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/kr8s-org/kr8s/issues/476
description: |
  While kr8s waits for a Job, it takes the 410 of an expired watch for the Job's new state, and crashes.
needs:
  name: kr8s ${{ version }}, in a folder below $CLIENTS
  run: '"$CLIENTS/kr8s-${{ version }}/bin/python" -c "import kr8s"'
  hint: cd "$CLIENTS" && python3 -m venv kr8s-${{ version }} && kr8s-${{ version }}/bin/pip install sniffio kr8s==${{ version }}
lab:
  programs:
    - name: waiter
      start: false
      command: |
        exec "$CLIENTS/kr8s-${{ version }}/bin/python" - <<END
        from kr8s.objects import Job

        Job.get("task", namespace="default").wait(["condition=Complete", "condition=Failed"])
        END
rules:
  - name: expires
    match: {link: kube, client: waiter, resource: jobs}
    when: {manual: true, count: 1}
    fault: {watch: expire}
steps:
  - run: kubectl create job task --image=none
  - start: waiter
  - expect: {calls: {link: kube, client: waiter, verb: watch}, within: 60s}
  - enable: expires
  - symptom: {log: waiter, contains: Cannot extrapolate Box from string, within: 8s}
  - symptom: {exited: waiter, exit: 1, within: 2s}
cases:
  reported: {vars: {version: 0.17.0}, symptom: present}
  control: {vars: {version: 0.17.0}, faults: false, symptom: absent}
  fixed: {vars: {version: 0.20.15}, symptom: absent}
