apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: flowsift-closed
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: flowsift}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: flowsift-clients
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: service}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {flowsift/client: "true"}
        - podSelector:
            matchLabels: {flowsift/client: "true"}
      ports:
        - {port: http}
        - {port: grpc}
