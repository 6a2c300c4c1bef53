# Copy the folder `sidecar` beside your kustomization, and add what this one has. That may hold one Deployment,
# which has a serviceAccountName, and whose first container is the server.
namespace: policy
resources: [../your-webhook]
components: [sidecar]
images: [{name: webhook-cert-reloader, newName: registry.example.com/webhook-cert-reloader, newTag: VERSION}]
configMapGenerator: [{name: cert-reloader, literals: [RELOADER_SECRET=webhook-server]}]
