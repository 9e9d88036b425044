# For Prometheus's own configuration. Its namespace needs the label flowsift/client=true, and a copy of the token.
rule_files:
  - alerts.yaml
  # - detector-alerts.yaml  # enable with overlays/detection
scrape_configs:
  - job_name: flowsift
    authorization:
      credentials_file: /etc/prometheus/flowsift/token
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [flowsift]}
        selectors:
          - {role: pod, label: app.kubernetes.io/component=service}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: http, action: keep}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
  # For overlays/detection. Prometheus's namespace also needs the label flowsift/monitoring=true.
  - job_name: flowsift-detector
    kubernetes_sd_configs:
      - role: pod
        namespaces: {names: [flowsift]}
        selectors:
          - {role: pod, label: app.kubernetes.io/component=detector}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
