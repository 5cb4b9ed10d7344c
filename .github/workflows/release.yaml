# Pushing a tag vVERSION publishes the images, the chart, the manifest, the plugin and the SBOMs. See CONTRIBUTING.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  # A host and a path, such as example.org/zabra.
  REGISTRY: ${{ vars.REGISTRY }}

defaults:
  run:
    shell: bash

jobs:
  check:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Check the settings and the tag
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep --fixed-strings --line-regexp "appVersion: \"${GITHUB_REF_NAME#v}\"" charts/zabra-operator/Chart.yaml
      - run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)" && rustup component add clippy rustfmt
      - run: e2e/test --quick
      # e2e/test goes on without the advisories if it cannot fetch them. A release must not.
      - run: '"$(e2e/support/fetch/cargo-deny)" --locked check advisories'
      - name: Gather the dependencies' licences
        run: |
          cargo install --locked --features cli cargo-about@0.9.3
          cargo about generate --workspace --locked --fail --config .github/notices/about.toml \
            --output-file THIRD-PARTY-NOTICES.txt .github/notices/template.hbs
      - uses: actions/upload-artifact@v4
        with: {name: notices, path: THIRD-PARTY-NOTICES.txt}
      - name: Package the chart and the manifest, and list what is in each program
        run: |
          charts/package "$REGISTRY" dist
          cargo install --locked cargo-cyclonedx@0.5.10
          .github/scripts/write-sboms dist
      - uses: actions/upload-artifact@v4
        with: {name: chart-and-sboms, path: dist}

  plugin:
    needs: check
    strategy:
      matrix:
        include:
          # An older Ubuntu links against an older glibc, so the plugin runs on more machines.
          - {target: x86_64-unknown-linux-gnu, runner: ubuntu-22.04}
          - {target: aarch64-unknown-linux-gnu, runner: ubuntu-22.04-arm}
          - {target: x86_64-apple-darwin, runner: macos-15}
          - {target: aarch64-apple-darwin, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v4
        with: {name: notices}
      - run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)" && rustup target add "$TARGET"
      - run: .github/scripts/package-plugin "$TARGET" dist
      - uses: actions/upload-artifact@v4
        with: {name: "plugin-${{ matrix.target }}", path: dist}

  # Each architecture is built on a runner of that architecture, because the Dockerfile does not cross-compile.
  build:
    needs: check
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Build both images, and start each
        run: |
          for pair in server:zabra operator:zabra-operator; do
            image=$REGISTRY/${pair#*:}:${GITHUB_REF_NAME#v}-$ARCH
            docker build --target "${pair%:*}" --tag "$image" \
              --label org.opencontainers.image.licenses=Apache-2.0 \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
              --label "org.opencontainers.image.revision=$GITHUB_SHA" .
            docker run --rm "$image" --version
          done
      - name: Push them
        env:
          USER_NAME: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login --username "$USER_NAME" --password-stdin "${REGISTRY%%/*}" <<<"$PASSWORD"
          for name in zabra zabra-operator; do
            docker push "$REGISTRY/$name:${GITHUB_REF_NAME#v}-$ARCH"
          done

  publish:
    needs: [build, plugin]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - name: Join the architectures under one tag
        env:
          USER_NAME: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          docker login --username "$USER_NAME" --password-stdin "${REGISTRY%%/*}" <<<"$PASSWORD"
          for name in zabra zabra-operator; do
            image=$REGISTRY/$name:${GITHUB_REF_NAME#v}
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      # Helm uses Docker's login from the step above.
      - name: Push the chart
        run: helm push dist/zabra-operator-*.tgz "oci://$REGISTRY/charts"
      - name: Announce the release
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sums=$(sha256sum -- *)
          echo "$sums" >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes -- *
