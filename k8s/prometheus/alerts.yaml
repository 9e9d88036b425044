groups:
  - name: flowsift
    rules:
      - alert: FlowsiftDown
        expr: absent(up{job="flowsift"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No pod responds to scrapes.}
      - alert: FlowsiftAlertsUndelivered
        expr: sum by (output) (rate(flowsift_delivery_failures_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "Alerts are not reaching {{ $labels.output }}."}
      - alert: FlowsiftDeadLetters
        expr: sum by (output) (increase(flowsift_dead_letters_total[15m])) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.output }} permanently rejected alerts. They are in the dead-letter output."}
      - alert: FlowsiftIngestRejected
        expr: sum by (status) (rate(flowsift_request_seconds_count{route="ingest", status=~"4.."}[5m])) > 0
        labels: {severity: critical}
        annotations: {summary: "A shipper gets HTTP {{ $labels.status }}, and may be dropping its batches."}
      - alert: FlowsiftNoFlows
        expr: >-
          (sum(rate(flowsift_flows_total[15m])) or vector(0))
          + (sum(rate(flowsift_stored_records_total[15m])) or vector(0)) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: No flows are being scored or stored. Check the shippers.}
      - alert: FlowsiftRejectsRecords
        expr: >-
          sum by (model) (rate(flowsift_rejected_records_total[10m]))
          > 0.01 * sum by (model) (rate(flowsift_flows_total[10m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of the records for {{ $labels.model }} get no verdict."}
      - alert: FlowsiftStoreFailing
        expr: sum(rate(flowsift_store_failures_total[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: The flow store is full or unreachable. Shippers are retrying.}
      - alert: FlowsiftOverloaded
        expr: sum(rate(flowsift_request_seconds_count{status=~"429|503"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Requests are being rejected.}
      - alert: FlowsiftModelNotLoaded
        expr: sum by (model) (rate(flowsift_model_load_failures_total[5m])) > 0
        labels: {severity: warning}
        annotations: {summary: "The promoted {{ $labels.model }} fails to load. The previous version is still served."}
      - alert: FlowsiftDrift
        expr: max by (model) (flowsift_score_drift) > 0.25
        for: 6h
        labels: {severity: info}
        annotations: {summary: "Scores of {{ $labels.model }} have drifted from those of its training data."}
