# Dask executes submitted code without authentication, so only its own pods and the batch jobs may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: flowsift-dask
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: flowsift}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [scheduler, worker]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: flowsift}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [scheduler, worker, training]}
