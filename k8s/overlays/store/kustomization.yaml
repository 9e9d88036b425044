# The service reads its models from a shared store, which a Job populates and a CronJob updates by retraining.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flowsift
resources:
  - ../../base
  - volumes.yaml
  - training.yaml
patches:
  - path: serve-from-store.yaml
configMapGenerator:
  - name: flowsift
    behavior: merge
    literals:
      - FLOWSIFT_MODELS=flows-auto
replacements:
  - source: {kind: CronJob, name: flowsift-retrain, fieldPath: spec.jobTemplate.spec}
    targets:
      - select: {kind: Job, name: flowsift-train}
        fieldPaths: [spec]
