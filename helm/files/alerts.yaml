# A Prometheus rule file. It expects the target labels `namespace` and `pod`.
# The chart narrows each `namespace!=""` to the release's namespace.
groups:
  - name: reloader-sidecar
    rules:
      # A sidecar with no pair exits, and waits up to 5 minutes for its restart. The range bridges that.
      - alert: ReloaderNoPair
        expr: |
          min by (namespace, name) (last_over_time(reloader_ready{namespace!=""}[10m])) == 0
          unless max by (namespace, name) (reloader_ready{namespace!=""}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of a webhook has a certificate to serve.
          description: >-
            No pod in {{ $labels.namespace }} has a usable pair for {{ $labels.name }}.
            `kubectl describe pod` gives the cause.
          runbook_url: docs/troubleshooting.md#reloadernopair

      - alert: ReloaderTrustLost
        expr: reloader_trusted{namespace!=""} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The API server does not trust the certificate that a webhook serves.
          description: >-
            A caBundle refuses the leaf {{ $labels.name }} of {{ $labels.namespace }}/{{ $labels.pod }}.
            `kubectl describe pod` names the object.
          runbook_url: docs/troubleshooting.md#reloadertrustlost

      - alert: ReloaderGateBlind
        expr: reloader_gate_blind{namespace!=""} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The trust gate has no caBundle to go by, so a CA change may fail admissions.
          description: >-
            {{ $labels.namespace }}/{{ $labels.pod }}
            {{ if eq $labels.object "auto" }}cannot see its callers. If it may not list them, grant list and watch on
            validatingwebhookconfigurations, mutatingwebhookconfigurations, customresourcedefinitions and
            apiservices{{ else }}cannot check leaves against {{ $labels.object }}{{ end }}.
          runbook_url: docs/troubleshooting.md#reloadergateblind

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
          runbook_url: docs/troubleshooting.md#reloaderleafnearexpiry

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
          runbook_url: docs/troubleshooting.md#reloaderleafexpiring

      # These two scale to the life of the certificate that ends the chain first. If that is the published
      # leaf, `unless` leaves it to the two alerts above.
      - alert: ReloaderChainNearExpiry
        expr: |
          min by (namespace, name) (
            reloader_chain_expiration_timestamp_seconds{namespace!=""} - time()
            < 0.15 * (
              reloader_chain_expiration_timestamp_seconds{namespace!=""}
              - reloader_chain_not_before_timestamp_seconds{namespace!=""}
            )
            unless (
              reloader_chain_expiration_timestamp_seconds{namespace!=""}
              == reloader_certificate_expiration_timestamp_seconds{namespace!=""}
              and reloader_chain_not_before_timestamp_seconds{namespace!=""}
              == reloader_certificate_not_before_timestamp_seconds{namespace!=""}
            )
          ) < 30 * 24 * 60 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The CA of a webhook's certificate is overdue for rotation.
          description: >-
            The chain of {{ $labels.name }} in {{ $labels.namespace }} ends in {{ $value | humanizeDuration }}.
          runbook_url: docs/troubleshooting.md#reloaderchainnearexpiry

      - alert: ReloaderChainExpiring
        expr: |
          min by (namespace, name) (
            reloader_chain_expiration_timestamp_seconds{namespace!=""} - time()
            < 0.1 * (
              reloader_chain_expiration_timestamp_seconds{namespace!=""}
              - reloader_chain_not_before_timestamp_seconds{namespace!=""}
            )
            unless (
              reloader_chain_expiration_timestamp_seconds{namespace!=""}
              == reloader_certificate_expiration_timestamp_seconds{namespace!=""}
              and reloader_chain_not_before_timestamp_seconds{namespace!=""}
              == reloader_certificate_not_before_timestamp_seconds{namespace!=""}
            )
          ) < 60 * 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The CA of a webhook's certificate expires within the hour, or has expired.
          description: >-
            The chain of {{ $labels.name }} in {{ $labels.namespace }} has {{ $value | humanizeDuration }} left.
          runbook_url: docs/troubleshooting.md#reloaderchainexpiring

      - alert: ReloaderServedDiffers
        expr: reloader_served_matches{namespace!=""} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A server does not serve the certificate that was published for it.
          description: The server in {{ $labels.namespace }}/{{ $labels.pod }} has not reloaded its pair.
          runbook_url: docs/troubleshooting.md#reloaderserveddiffers

      - alert: ReloaderLeafHeld
        expr: reloader_held{namespace!=""} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A new certificate is held back, because the API server would not trust it.
          description: "{{ $labels.namespace }}/{{ $labels.pod }} keeps its old leaf for {{ $labels.name }}."
          runbook_url: docs/troubleshooting.md#reloaderleafheld

      - alert: ReloaderSecretRejected
        expr: reloader_rejected{namespace!=""} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The newest Secret is unusable, or there is none.
          description: "{{ $labels.namespace }}/{{ $labels.pod }} has no good Secret for {{ $labels.name }}."
          runbook_url: docs/troubleshooting.md#reloadersecretrejected

      - alert: ReloaderPublishFailing
        expr: increase(reloader_publish_errors_total{namespace!=""}[3m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The sidecar cannot write a new pair to its directory.
          description: "{{ $labels.namespace }}/{{ $labels.pod }} cannot publish {{ $labels.name }}. Its disk may be full."
          runbook_url: docs/troubleshooting.md#reloaderpublishfailing

  - name: reloader-every-role
    rules:
      - alert: ReloaderSyncStale
        expr: time() - reloader_last_sync_timestamp_seconds{namespace!=""} > 15 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A reloader container cannot read from the API server.
          description: "{{ $labels.namespace }}/{{ $labels.pod }} would miss a rotation."
          runbook_url: docs/troubleshooting.md#reloadersyncstale

  - name: reloader-issuer
    rules:
      - alert: ReloaderRotationFailing
        expr: reloader_issuer_failing{namespace!=""} == 1 or reloader_issuer_config_rejected{namespace!=""} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The issuer cannot keep a CA, a bundle or a leaf up to date.
          description: >-
            The issuer {{ $labels.namespace }}/{{ $labels.pod }}
            {{ with $labels.signer }}keeps failing on {{ . }}{{ else }}refuses its config file{{ end }}.
          runbook_url: docs/troubleshooting.md#reloaderrotationfailing

      # The issuer has already waited for the definition's `followWithin`.
      - alert: ReloaderReplicaStale
        expr: min by (namespace, signer, replica) (reloader_issuer_stale_replica_failure_timestamp_seconds{namespace!=""})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A webhook replica does not take up its new certificate.
          description: >-
            {{ $labels.replica }} still serves an earlier leaf, and calls to it fail from
            {{ $value | humanizeTimestamp }}. Restart it, and have it follow its Secret: with the sidecar, or a
            restarter such as stakater/Reloader.
          runbook_url: docs/troubleshooting.md#reloaderreplicastale

      # The issuer says when it is due: in the last 15% of its life, and at most 30 days before its end.
      - alert: ReloaderExternalCaNearExpiry
        expr: |
          min by (namespace, secret) (
            reloader_issuer_certificate_expiration_timestamp_seconds{namespace!=""} - time()
            and reloader_issuer_next_renewal_timestamp_seconds{namespace!=""} < time()
            and ignoring (kind) reloader_issuer_external{namespace!=""} == 1
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A CA that the issuer signs with, and does not rotate, is near its end.
          description: The CA in Secret {{ $labels.secret }} has {{ $value | humanizeDuration }} left.
          runbook_url: docs/troubleshooting.md#reloaderexternalcanearexpiry

      # Not every namespace needs an issuer, so this misses one only where one ran lately. Every issuer exports
      # this metric. A release that has an issuer adds `or absent(...)` for it, which needs no history.
      - alert: ReloaderIssuerAbsent
        expr: |
          group by (namespace) (last_over_time(reloader_issuer_config_rejected{namespace!=""}[3d]))
          unless group by (namespace) (reloader_issuer_config_rejected{namespace!=""})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The issuer does not run, or is not scraped.
          description: The issuer in {{ $labels.namespace }} is missing, so its certificates may not be renewed.
          runbook_url: docs/troubleshooting.md#reloaderissuerabsent

  - name: reloader-audit
    rules:
      # The audit looks again within 20 s of finding a webhook broken, so a restart that is over within the
      # minute stays quiet.
      - alert: ReloaderWebhookBroken
        expr: group by (namespace, object) (reloader_audit_state{namespace!="", state="broken", impact="blocks"})
        for: 1m
        labels: {severity: critical, impact: blocks}
        annotations:
          summary: The API server cannot call a webhook.
          description: "{{ $labels.object }} is broken, so requests fail."
          runbook_url: docs/troubleshooting.md#reloaderwebhookbroken

      - alert: ReloaderWebhookBroken
        expr: group by (namespace, object) (reloader_audit_state{namespace!="", state="broken", impact="skips"})
        for: 10m
        labels: {severity: critical, impact: skips}
        annotations:
          summary: The API server cannot call a webhook.
          description: "{{ $labels.object }} is broken, so requests pass unchecked."
          runbook_url: docs/troubleshooting.md#reloaderwebhookbroken

      # The reasons that are left out are standing choices, which time does not turn into an outage.
      - alert: ReloaderWebhookAtRisk
        expr: |
          group by (namespace, object) (
            reloader_audit_state{namespace!="", state="warning", impact!="none", reason!~"not_verified|covers_itself"}
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A webhook works, and is on course to break.
          description: The audit warns of {{ $labels.object }}, most often that its certificate is ending or stale.
          runbook_url: docs/troubleshooting.md#reloaderwebhookatrisk

      - alert: ReloaderWebhookUnknown
        expr: group by (namespace, object) (reloader_audit_state{namespace!="", state="unknown"})
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The audit cannot check a webhook.
          description: A fault in {{ $labels.object }} would go unnoticed.
          runbook_url: docs/troubleshooting.md#reloaderwebhookunknown

  - name: reloader-signer
    rules:
      - alert: ReloaderSignerCaNearExpiry
        expr: |
          min by (namespace, pod) (
            reloader_ca_expiration_timestamp_seconds{namespace!=""} - time()
            < 0.15 * (
              reloader_ca_expiration_timestamp_seconds{namespace!=""}
              - reloader_ca_not_before_timestamp_seconds{namespace!=""}
            )
          ) < 30 * 24 * 60 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The signer's CA, or one above it, is overdue for renewal.
          description: >-
            The chain of {{ $labels.namespace }}/{{ $labels.pod }} has {{ $value | humanizeDuration }} left.
          runbook_url: docs/troubleshooting.md#reloadersignercanearexpiry

      - alert: ReloaderSignerCaExpiring
        expr: |
          min by (namespace, pod) (
            reloader_ca_expiration_timestamp_seconds{namespace!=""} - time()
            < 0.1 * (
              reloader_ca_expiration_timestamp_seconds{namespace!=""}
              - reloader_ca_not_before_timestamp_seconds{namespace!=""}
            )
          ) < 24 * 60 * 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The signer's CA, or one above it, expires within a day, or has expired.
          description: >-
            The chain of {{ $labels.namespace }}/{{ $labels.pod }} has {{ $value | humanizeDuration }} left.
          runbook_url: docs/troubleshooting.md#reloadersignercaexpiring

  - name: reloader-proxy
    rules:
      - alert: ReloaderProxyFailing
        expr: reloader_proxy_sync_failing{namespace!=""} == 1 or reloader_proxy_config_invalid{namespace!=""} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxy cannot follow its ConfigMap.
          description: >-
            The config, port, certificate or Service of {{ $labels.namespace }}/{{ $labels.pod }} has a fault.
          runbook_url: docs/troubleshooting.md#reloaderproxyfailing

      # Its own leaf is renewed with 8 hours left. A proxy that is off exports 0.
      - alert: ReloaderProxyCertificateExpiring
        expr: (reloader_proxy_certificate_expiration_timestamp_seconds{namespace!=""} > 0) - time() < 4 * 60 * 60
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The proxy's certificate expires within four hours, or has expired.
          description: >-
            The leaf of {{ $labels.namespace }}/{{ $labels.pod }} has {{ $value | humanizeDuration }} left.
          runbook_url: docs/troubleshooting.md#reloaderproxycertificateexpiring

      # Strangers' requests are left out, so that a flood of them hides nothing.
      - alert: ReloaderProxyErrors
        expr: |
          sum by (namespace, pod) (rate(
            reloader_proxy_refusals_total{namespace!="", reason=~"upstream_failed|review_failed|internal_error"}[5m]
          ))
          / sum by (namespace, pod) (rate(reloader_proxy_requests_total{namespace!="", code!~"401|429"}[5m]))
          > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The proxy fails its callers' requests.
          description: "{{ $labels.namespace }}/{{ $labels.pod }} fails {{ $value | humanizePercentage }} of them."
          runbook_url: docs/troubleshooting.md#reloaderproxyerrors

      - alert: ReloaderProxyOverloaded
        expr: |
          sum by (namespace, pod) (rate(reloader_proxy_connections_dropped_total{namespace!=""}[5m])) > 0
          or sum by (namespace, pod) (rate(reloader_proxy_refusals_total{namespace!="", reason="throttled"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxy turns callers away.
          description: "{{ $labels.namespace }}/{{ $labels.pod }} gets too many connections or wrong tokens."
          runbook_url: docs/troubleshooting.md#reloaderproxyoverloaded
