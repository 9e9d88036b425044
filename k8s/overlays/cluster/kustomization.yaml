# The store overlay, with Dask workers for `--cluster tcp://flowsift-scheduler:8786`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flowsift
resources:
  - ../store
  - scheduler.yaml
  - workers.yaml
  - network-policy.yaml
patches:
  - target: {kind: CronJob, name: flowsift-retrain}
    patch: |
      - op: add
        path: /spec/jobTemplate/spec/template/spec/initContainers/0/args/-
        value: --cluster=tcp://flowsift-scheduler:8786
  - target: {kind: Job, name: flowsift-train}
    patch: |
      - op: add
        path: /spec/template/spec/initContainers/0/args/-
        value: --cluster=tcp://flowsift-scheduler:8786
