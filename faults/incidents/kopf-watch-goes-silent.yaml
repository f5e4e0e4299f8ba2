apiVersion: kubefault/v1
kind: Scenario
source: https://github.com/nolar/kopf/pull/1267
description: |
  A kopf operator stops handling changes, with no error, when its watch goes silent.
  It had no limit on how long a watch may be quiet. The fix has one of 70 s, which this lowers to 3 s.
needs:
  name: kopf ${{ version }}, in a folder below $CLIENTS
  run: '"$CLIENTS/kopf-${{ version }}/bin/python" -c "import kopf"'
  hint: cd "$CLIENTS" && python3 -m venv kopf-${{ version }} && kopf-${{ version }}/bin/pip install kopf==${{ version }}
lab:
  programs:
    - name: operator
      command: |
        cat > handlers.py <<END
        import kopf

        @kopf.on.startup()
        def configure(settings, **_):
            settings.watching.inactivity_timeout = 3

        @kopf.on.event("configmaps")
        def report(name, **_):
            print("handled", name, flush=True)
        END
        exec "$CLIENTS/kopf-${{ version }}/bin/kopf" run --standalone --namespace=default handlers.py
rules:
  - name: silence
    match: {link: kube, client: operator}
    when: {manual: true}
    fault: {partition: {connections: existing}}
steps:
  - run: kubectl create configmap first
  - expect: {log: operator, contains: handled first, within: 60s}
  - enable: silence
  - run: kubectl create configmap second
  - symptom: {log: operator, contains: handled second, atMost: 0, throughout: 20s}
  - expect: {running: operator}
cases:
  reported: {vars: {version: 1.43.0}, symptom: present}
  control: {vars: {version: 1.43.0}, faults: false, symptom: absent}
  fixed: {vars: {version: 1.44.0}, symptom: absent}
