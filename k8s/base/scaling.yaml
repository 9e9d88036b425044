apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: flowsift
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: flowsift}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: flowsift
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: flowsift, app.kubernetes.io/component: service}
