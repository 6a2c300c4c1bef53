# Values for this project's chart, to serve the release `project-v4-with-plugins` in `project-v4-with-plugins-system`.
# For another release, look the objects' names up with `helm template`. docs/takeover.md has the steps.
issuer:
  enabled: true
  observe: true
  definitions:
    kubebuilder:
      # The names are those of kubebuilder's sample project. Put in your own.
      signer: {secret: webhook-ca}
      inject:
        - validatingwebhookconfiguration/project-v4-with-plugins-validating-webhook-configuration
        - customresourcedefinition/wordpresses.example.com.testproject.org
      targets:
        - secret: project-v4-with-plugins-system/webhook-server-cert
          service: project-v4-with-plugins-webhook-service
        - secret: project-v4-with-plugins-system/metrics-server-cert
          service: project-v4-with-plugins-controller-manager-metrics-service
