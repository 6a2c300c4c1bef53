name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: make lint

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # The oldest Python that we support and the image's, on the newest Kubernetes; and the oldest Kubernetes.
        include:
          - {python: "3.11", kubernetes: 1.34.3}
          - {python: "3.13", kubernetes: 1.34.3}
          - {python: "3.13", kubernetes: 1.25.3}
    steps:
      - uses: actions/checkout@v4
        # tests/released runs the released commits.
        with: {fetch-depth: 0}
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make test K8S=${{ matrix.kubernetes }}

  test-lowest:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: make test-lowest

  test-root:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    # The node is made of Debian 12's packages, and makes namespaces and mounts of its own.
    container:
      image: python:3.11-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: make test-root

  # test-root builds on a base of its own making. This tries the default one, as a user would.
  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag webhook-cert-reloader .
      - run: docker run --rm --read-only --tmpfs /tmp webhook-cert-reloader demo
