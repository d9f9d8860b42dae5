# Three gates behind one Service. It needs two Secrets, which docs/operations.md describes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [gate.yml]
labels:
  - pairs: { app.kubernetes.io/name: finalgate }
    includeSelectors: true
images:
  - { name: finalgate, newTag: 0.1.0 }
