# A Prometheus rule file. It expects the target labels `namespace` and `pod`.
# The chart narrows each `namespace!=""` to the release's namespace.
groups:
  - name: webhook-cert-reloader
    rules:
      # No fixed threshold suits both a day and a decade. Issuers renew by 80% of a leaf's life.
      - alert: ReloaderLeafNearExpiry
        expr: |
          min by (namespace, name) (
            reloader_certificate_expiration_timestamp_seconds{namespace!=""} - time()
            < 0.15 * (
              reloader_certificate_expiration_timestamp_seconds{namespace!=""}
              - reloader_certificate_not_before_timestamp_seconds{namespace!=""}
            )
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A webhook's certificate is overdue for renewal.
          description: >-
            The leaf {{ $labels.name }} in {{ $labels.namespace }} expires in {{ $value | humanizeDuration }}.
          runbook_url: docs/runbook.md#reloaderleafnearexpiry

      - alert: ReloaderLeafExpiring
        expr: |
          min by (namespace, pod) (
            reloader_served_expiration_timestamp_seconds{namespace!=""}
            or reloader_certificate_expiration_timestamp_seconds{namespace!=""}
          ) - time() < 60 * 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A webhook's certificate expires within the hour, or has expired.
          description: >-
            The leaf of {{ $labels.namespace }}/{{ $labels.pod }} has {{ $value | humanizeDuration }} left.
          runbook_url: docs/runbook.md#reloaderleafexpiring

      - alert: ReloaderServedDiffers
        expr: reloader_served_matches{namespace!=""} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A server does not serve the certificate that was published for it.
          description: The server in {{ $labels.namespace }}/{{ $labels.pod }} has not reloaded its pair.
          runbook_url: docs/runbook.md#reloaderserveddiffers

      - alert: ReloaderLeafHeld
        expr: reloader_held{namespace!=""} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A new certificate is held back, because the API server would not trust it.
          description: "{{ $labels.namespace }}/{{ $labels.pod }} keeps its old leaf for {{ $labels.name }}."
          runbook_url: docs/runbook.md#reloaderleafheld

      - alert: ReloaderSecretRejected
        expr: reloader_rejected{namespace!=""} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The newest Secret is unusable, or there is none.
          description: "{{ $labels.namespace }}/{{ $labels.pod }} has no good Secret for {{ $labels.name }}."
          runbook_url: docs/runbook.md#reloadersecretrejected

      - alert: ReloaderSyncStale
        expr: time() - reloader_last_sync_timestamp_seconds{namespace!=""} > 15 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A reloader container cannot read from the API server.
          description: "{{ $labels.namespace }}/{{ $labels.pod }} would miss a rotation."
          runbook_url: docs/runbook.md#reloadersyncstale

      - alert: ReloaderRotationFailing
        expr: reloader_issuer_failing{namespace!=""} == 1 or reloader_issuer_config_rejected{namespace!=""} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The issuer cannot keep a CA, a bundle or a leaf up to date.
          description: >-
            The issuer {{ $labels.namespace }}/{{ $labels.pod }}
            {{ with $labels.signer }}keeps failing on {{ . }}{{ else }}refuses its config file{{ end }}.
          runbook_url: docs/runbook.md#reloaderrotationfailing
