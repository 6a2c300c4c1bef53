# Replace `fleet` with your project's name. List the webhook configurations that it has, and each CRD that converts.
certificates:
  - signer: {secret: webhook-ca}
    inject: [validatingwebhookconfiguration/fleet-validating-webhook-configuration,
             mutatingwebhookconfiguration/fleet-mutating-webhook-configuration,
             customresourcedefinition/ships.fleet.example.com]
    targets: [{secret: webhook-server-cert, service: fleet-webhook-service},
              {secret: metrics-server-cert, service: fleet-controller-manager-metrics-service}]
