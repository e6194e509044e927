# For `promtool test rules`: one agent stalls every minute, another once, and a disk fills at minute 20.
rule_files: [../../collector-config/prometheus-alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: stall_verdict_calls_total{service_name="helpdesk",gen_ai_agent_name="stuck",stall_reason="STALL_CYCLE",stall_halted="true"}
        values: 0+1x40
      - series: stall_verdict_calls_total{service_name="helpdesk",gen_ai_agent_name="unlucky",stall_reason="STALL_CYCLE",stall_halted="true"}
        values: 0 1x40
      - series: otel_stall_write_failures_total{instance="one"}
        values: 0x20 1+9x20
      - series: otel_stall_spans_rejected_total{instance="one"}
        values: 0x20 3x20
    alert_rule_test:
      - {eval_time: 3m, alertname: AgentStalling}
      - {eval_time: 19m, alertname: StallSpansRejected}
      - {eval_time: 25m, alertname: StallStoreUnwritable}
      - eval_time: 15m
        alertname: AgentStalling
        exp_alerts:
          - exp_labels: {severity: warning, service_name: helpdesk, gen_ai_agent_name: stuck, stall_reason: STALL_CYCLE}
            exp_annotations: {summary: stuck keeps stalling with STALL_CYCLE}
      - eval_time: 25m
        alertname: StallSpansRejected
        exp_alerts:
          - exp_labels: {severity: warning, instance: one}
            exp_annotations: {summary: one rejects malformed spans; its log says why}
      - eval_time: 35m
        alertname: StallStoreUnwritable
        exp_alerts:
          - exp_labels: {severity: critical, instance: one}
            exp_annotations: {summary: "one cannot write its store, and its senders' queues are filling"}
