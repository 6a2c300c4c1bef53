name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  release:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - name: Check that the tag is the version of the package and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          grep --fixed-strings --line-regexp "version = \"$version\"" pyproject.toml
          grep --fixed-strings --line-regexp "version: $version" helm/Chart.yaml
          grep --fixed-strings --line-regexp "appVersion: $version" helm/Chart.yaml
          echo "VERSION=$version" >>"$GITHUB_ENV"
      - name: Build the wheel and the chart
        run: make dist
      - name: Build the image, and try it
        shell: bash
        run: |
          docker build --tag "webhook-cert-reloader:$VERSION" .
          docker run --rm --read-only --tmpfs /tmp "webhook-cert-reloader:$VERSION" demo
          docker save "webhook-cert-reloader:$VERSION" | gzip >"dist/webhook-cert-reloader-$VERSION-image-amd64.tar.gz"
      - name: Publish them with the release
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sums=$(sha256sum -- *)
          echo "$sums" >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *
