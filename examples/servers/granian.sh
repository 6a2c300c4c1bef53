#!/bin/sh
# Each rotation can fail admissions: granian drops the connections of the worker that it replaces.
# To fail none, run it without TLS behind nginx.conf.
#
# granian resolves links once, and reads its pair again on SIGHUP. Give the sidecar:
#   RELOADER_LAYOUT=files RELOADER_NOTIFY_PID_FILE=$CERT_DIR/server.pid
: "${CERT_DIR:=/tmp/k8s-webhook-server/serving-certs}"
exec granian --interface asgi --host "${LISTEN_HOST:-0.0.0.0}" --port "${LISTEN_PORT:-9443}" \
  --ssl-certificate "$CERT_DIR/tls.crt" --ssl-keyfile "$CERT_DIR/tls.key" \
  --pid-file "$CERT_DIR/server.pid" fastapi_app:app
