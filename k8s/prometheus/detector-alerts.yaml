# For `flowsift detect --follow --metrics-port PORT`.
groups:
  - name: flowsift-detector
    rules:
      - alert: FlowsiftDetectorDown
        expr: absent(flowsift_detector_active == 1)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No detector is running, or none reaches its database."}
      - alert: FlowsiftDetectorStalled
        expr: time() - max(flowsift_detector_last_success_timestamp_seconds) > 600
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No update has succeeded for ten minutes. The detector's log has the cause.}
      - alert: FlowsiftDetectorLagging
        expr: max(flowsift_detector_lag_seconds) > 120
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Flows take over two minutes to become findings.}
      - alert: FlowsiftOutboxBacklog
        expr: max by (output) (flowsift_outbox_oldest_event_age_seconds) > 600
        labels: {severity: critical}
        annotations: {summary: "Events for {{ $labels.output }} have been waiting for over ten minutes."}
      - alert: FlowsiftInboxBacklog
        expr: max(flowsift_inbox_bytes) > 2^30
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 1 GiB of ingested flows is waiting. Retention does not limit it.}
      - alert: FlowsiftStoreNearLimit
        expr: max(flowsift_store_bytes) > 0.85 * max(flowsift_store_limit_bytes)
        for: 1h
        labels: {severity: info}
        annotations: {summary: "The size limit, not the age limit, may be expiring flows."}
      - alert: FlowsiftSensorSilent
        # The upper bound ends the alert for a sensor that was retired a week ago.
        expr: (time() - max by (sensor) (flowsift_sensor_last_flow_timestamp_seconds)) > 1800 < 7 * 86400
        labels: {severity: warning}
        annotations: {summary: "Sensor '{{ $labels.sensor }}' has sent no flow for 30 minutes."}
