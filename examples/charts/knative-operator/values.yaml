# Nothing to change: Knative leaves a pair alone while it has more than 24 hours left.
{}
