#!/usr/bin/env bash
# Builds, pushes and signs a release. Run it by `make release`, which CONTRIBUTING.md describes.
set -euo pipefail
cd "$(dirname "$0")/.."

: "${VERSION:?run it by make release}" "${REGISTRY:?say where to push, as in REGISTRY=registry.example.com/team}"
name=webhook-cert-reloader
repository=$REGISTRY/$name
dist=${DIST:-dist}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# With no key, Sigstore certifies the workflow's identity, and keeps a public record of each signature.
signing=(--yes)
if [ -n "${COSIGN_KEY:-}" ]; then signing+=(--key "$COSIGN_KEY" --use-signing-config=false --tlog-upload=false); fi

# Builds one platform's image, and runs the demo in it.
build_image() {
  local architecture=$1 image=$name:$VERSION-$1 built container
  buildah build --platform "linux/$architecture" --tag "$image" ${BASE_IMAGE:+--build-arg "BASE_IMAGE=$BASE_IMAGE"} \
    --label "org.opencontainers.image.version=$VERSION" \
    --label "org.opencontainers.image.revision=$(git rev-parse HEAD)" \
    --label org.opencontainers.image.licenses=Apache-2.0 .
  container=$(buildah from --pull-never --platform "linux/$architecture" "$image")
  # A base that lacks this platform gives only a warning, and an image with another platform's programs.
  built=$(buildah run "$container" python -c 'import sysconfig; print(sysconfig.get_config_var("MULTIARCH"))')
  if [[ $built != "$(machine "$architecture")"-* ]]; then
    echo "the $architecture image holds programs for $built; choose a base that has both platforms" >&2
    exit 1
  fi
  buildah run "$container" reloader demo
  buildah rm "$container"
}

machine() {
  case $1 in amd64) echo x86_64 ;; arm64) echo aarch64 ;; *) echo "$1" ;; esac
}

# Pushes one platform's image, attests its SBOM, and adds it to the index.
push_image() {
  local architecture=$1 sbom=$dist/$name-$VERSION-$1.spdx.json pushed
  buildah push --digestfile "$scratch/digest" "$name:$VERSION-$architecture" "$repository:$VERSION-$architecture"
  pushed=$repository@$(<"$scratch/digest")
  SYFT_CHECK_FOR_APP_UPDATE=false SYFT_FILE_METADATA_SELECTION=none \
    syft scan --platform "linux/$architecture" --output "spdx-json=$sbom" "registry:$pushed"
  cosign attest "${signing[@]}" --type spdxjson --predicate "$sbom" "$pushed"
  buildah manifest add "$index" "docker://$pushed"
}

# The digest is no value, since `helm upgrade --reuse-values` would keep the last release's.
push_chart() {
  local image_digest=$1 digest
  cp -R helm "$scratch/$name"
  sed -i "s|^  repository: $name\$|  repository: $repository|" "$scratch/$name/values.yaml"
  printf 'annotations:\n  %s/image: %s\n' "$name" "$repository:$VERSION@$image_digest" >>"$scratch/$name/Chart.yaml"
  helm package "$scratch/$name" --destination "$dist"
  helm push "$dist/$name-$VERSION.tgz" "oci://$REGISTRY/charts" 2>&1 | tee "$scratch/pushed"
  digest=$(sed -n 's/^Digest: //p' "$scratch/pushed")
  cosign sign "${signing[@]}" "$REGISTRY/charts/$name@$digest"
}

# Everything is built and tried before anything is pushed.
mkdir -p "$dist"
python -m build --wheel --outdir "$dist"
for architecture in $ARCHITECTURES; do build_image "$architecture"; done

index=$(buildah manifest create "$name:index-$$")
for architecture in $ARCHITECTURES; do push_image "$architecture"; done
buildah manifest push --rm --digestfile "$scratch/digest" "$index" "docker://$repository:$VERSION"
image_digest=$(<"$scratch/digest")
cosign sign "${signing[@]}" --recursive "$repository@$image_digest"

# Last, so that no chart ever points at an image that is missing or unsigned.
push_chart "$image_digest"

(cd "$dist" && sha256sum -- *"-$VERSION"[-.]* >SHA256SUMS)
cosign sign-blob "${signing[@]}" --bundle "$dist/SHA256SUMS.sigstore.json" "$dist/SHA256SUMS"
echo "Released $repository:$VERSION@$image_digest and oci://$REGISTRY/charts/$name:$VERSION"
