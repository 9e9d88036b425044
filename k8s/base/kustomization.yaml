# The service, with the models that were built into its image. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flowsift
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - scaling.yaml
  - network-policy.yaml
configMapGenerator:
  # Changing a setting renames the ConfigMap, which triggers a rolling update.
  - name: flowsift
    literals:
      - FLOWSIFT_HOST=0.0.0.0
      - FLOWSIFT_PORT=3000
      - FLOWSIFT_GRPC_PORT=3001
