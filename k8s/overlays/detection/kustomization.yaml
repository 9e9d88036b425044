# Continuous detection: the service stores flows, one detector makes findings, and the console shows them.
# PostgreSQL is external. Its URL is the key `url` of the Secret flowsift-database.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flowsift
resources:
  - ../../base
  - volumes.yaml
  - detector.yaml
  - console.yaml
  - network-policy.yaml
patches:
  - path: ingest-to-store.yaml
configMapGenerator:
  - name: flowsift
    behavior: merge
    literals:
      - FLOWSIFT_FLOW_STORE=/flows/store
  - name: flowsift-console
    literals:
      - FLOWSIFT_PUBLIC_URL=http://localhost:3100  # for kubectl port-forward
