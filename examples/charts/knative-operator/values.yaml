# These values are for the knative-operator chart, version 1.23.0.
# The chart renders its Secret, empty. On a new cluster the issuer has made it first, so install with
# --take-ownership.

# Nothing to change: Knative leaves a pair alone while it has more than 24 hours left.
{}
