# Alert rules for Prometheus. They expect the proxies' scrape job to be called `kubefault`.
groups:
  - name: kubefault
    rules:
      - alert: KubefaultFaultsInForce
        expr: kubefault_active_plans > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} is injecting faults."
          description: Other alerts may be the experiment's doing. `kubefault ctl status` shows its rules.
      - alert: KubefaultPlanLeftInForce
        expr: kubefault_active_plans > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has had a plan in force for an hour."
          description: If nobody is running an experiment, lift it with `kubefault ctl clear`.
      - alert: KubefaultGuardTripped
        expr: kubefault_guard_tripped == 1
        labels: {severity: critical}
        annotations:
          summary: "Guard {{ $labels.guard }} on {{ $labels.instance }} has tripped."
          description: Every fault is lifted there, and the guard's probe still fails.
      - alert: KubefaultDown
        expr: up{job="kubefault"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Unless it intercepted its clients, they have no server while it is down.
      - alert: KubefaultRefusesConnections
        expr: increase(kubefault_refused_connections_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no room for more clients on {{ $labels.listener }}."
          description: No plan asks for this. Raise its limit on open files, or take the proxy out.
      - alert: KubefaultFileRefused
        expr: kubefault_broken_files > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused an edit of a plan, a certificate or its token."
          description: What was in force stays. `kubefault ctl status` says why.
      - alert: KubefaultJournalLosesRecords
        expr: increase(kubefault_journal_dropped_records_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is losing records of its {{ $labels.output }}."
          description: The experiment's report will have gaps.
