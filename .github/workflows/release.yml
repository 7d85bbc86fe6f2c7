# A tag such as v0.3.0 publishes the images and the chart to the owner's GitHub registry, and the
# wheel as a GitHub release. Started by hand on a branch, it builds them all and publishes nothing.
# Nothing is built or published until the tests have passed.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  PUBLISH: ${{ github.ref_type == 'tag' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    # The tests install the programs that they need with Debian's apt and with micromamba.
    container: python:3.11-bookworm
    timeout-minutes: 60
    env:
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none, generate-run-shell: false}
      - name: Let a test clone the checkout, which another user owns
        run: git config --global --add safe.directory '*'
      # GitHub's machines have neither cgroup v1 nor the study's data, so the tests that need those
      # must be allowed to skip, which CI=true forbids.
      - run: CI=false make test

  wheel:
    needs: test
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Check that the tag, the package and the chart have one version
        id: names
        run: |
          version=$(python3 -c "import tomllib; print(tomllib.load(open('pyproject.toml', 'rb'))['project']['version'])")
          grep -Fx "version: $version" charts/seedsweep/Chart.yaml
          grep -Fx "appVersion: $version" charts/seedsweep/Chart.yaml
          if [ "$PUBLISH" = true ] && [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but pyproject.toml has version $version."
            exit 1
          fi
          printf 'version=%s\nregistry=ghcr.io/%s\n' "$version" "${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"
      - run: pipx run build
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist}

  images:
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {name: control, file: control, lock: control, module: seedsweep_operator.controller}
          - {name: torch, file: torch, lock: torch-cuda, module: torch}
          - {name: tensorflow, file: torch, lock: tensorflow-cuda, module: tensorflow}
    env:
      IMAGE: ${{ needs.wheel.outputs.registry }}/seedsweep-${{ matrix.name }}:${{ needs.wheel.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Make room for the CUDA libraries
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build, and try as the user that pods run as
        run: |
          docker build --file images/${{ matrix.file }}.Containerfile --tag "$IMAGE" \
            --build-arg PACKAGES=images/locks/${{ matrix.lock }}.txt \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker run --rm --user 1000 --env HOME=/tmp "$IMAGE" python -c "import ${{ matrix.module }}"
      - name: Push
        if: env.PUBLISH == 'true'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE"

  # Last, so that a published chart never names an image that is missing.
  chart:
    needs: [wheel, images]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ needs.wheel.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {name: dist, path: dist}
      - name: Package the chart, with these images as its default
        run: |
          sed -i "s|^  registry: localhost$|  registry: $REGISTRY|" charts/seedsweep/values.yaml
          helm package charts/seedsweep --destination dist
          helm template dist/*.tgz --namespace seedsweep --kube-version 1.34.0 | grep "image: .$REGISTRY/"
      - name: Publish
        if: env.PUBLISH == 'true'
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push dist/*.tgz "oci://$REGISTRY/charts"
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
