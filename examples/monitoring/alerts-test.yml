# promtool test rules alerts-test.yml
rule_files: [alerts.yml]
tests:
  - name: each alert fires for the proxy in trouble, and none for the quiet one
    interval: 1m
    input_series:
      - {series: 'up{job="kubefault", instance="quiet"}', values: 1+0x70}
      - {series: 'kubefault_active_plans{instance="quiet"}', values: 0+0x70}
      - {series: 'kubefault_guard_tripped{instance="quiet"}', values: 0+0x70}
      - {series: 'kubefault_broken_files{instance="quiet"}', values: 0+0x70}
      - {series: 'kubefault_refused_connections_total{instance="quiet"}', values: 5+0x70}
      - {series: 'kubefault_journal_dropped_records_total{instance="quiet"}', values: 5+0x70}
      - {series: 'up{job="kubefault", instance="troubled"}', values: 0+0x70}
      - {series: 'kubefault_active_plans{instance="troubled"}', values: 1+0x70}
      - {series: 'kubefault_guard_tripped{instance="troubled"}', values: 1+0x70}
      - {series: 'kubefault_broken_files{instance="troubled"}', values: 1+0x70}
      - {series: 'kubefault_refused_connections_total{instance="troubled"}', values: 0+1x70}
      - {series: 'kubefault_journal_dropped_records_total{instance="troubled"}', values: 0+1x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{instance="troubled"}', value: 6}]
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples: [{labels: '{instance="troubled"}', value: 7}]
