# A worker with a relay beside it. The pod has no key and no database, only the worker's token.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yml]
labels:
  - pairs: { app.kubernetes.io/name: worker }
    includeSelectors: true
images:
  - { name: finalgate, newTag: 0.1.0 }
  - { name: worker, newName: your-worker, newTag: 1.0.0 }
