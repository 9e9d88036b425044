# The store overlay, with a Job that load-tests the service for one minute and validates every response.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flowsift
resources:
  - ../store
  - locust.yaml
