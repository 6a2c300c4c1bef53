# Values for this project's chart, in the namespace of the release `project-v4-with-plugins`. See docs/charts.md.
issuer:
  enabled: true
  # The names are those of kubebuilder's sample project. Put in your own.
  certificates:
    - signer: {secret: webhook-ca}
      inject:
        - validatingwebhookconfiguration/project-v4-with-plugins-validating-webhook-configuration
        - customresourcedefinition/wordpresses.example.com.testproject.org
      targets:
        - {secret: webhook-server-cert, service: project-v4-with-plugins-webhook-service}
        - {secret: metrics-server-cert, service: project-v4-with-plugins-controller-manager-metrics-service}
