apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: flowsift-detector-metrics
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: detector}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {flowsift/monitoring: "true"}
      ports:
        - {port: metrics}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: flowsift-console-proxy
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: console}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {flowsift/console-proxy: "true"}
      ports:
        - {port: http}
