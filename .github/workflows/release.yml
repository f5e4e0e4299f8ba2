# Builds and tries the packages and images. For a tag, it attaches them to a draft release.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read

jobs:
  package:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag against the version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      # A lab takes its servers from conda-forge, which has them for macOS too, though not on Intel.
      - uses: mamba-org/setup-micromamba@v2
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: packaging/build
      - run: packaging/check archive wheel
        if: matrix.runner != 'macos-15-intel'
      - name: Build the image
        if: runner.os == 'Linux'
        run: |
          mkdir "$RUNNER_TEMP/binary"
          tar -xzf dist/*.tar.gz --strip-components 1 -C "$RUNNER_TEMP/binary"
          version=$("$RUNNER_TEMP/binary/kubefault" --version | cut -d ' ' -f 2)
          docker build -f packaging/Dockerfile --build-context "binary=$RUNNER_TEMP/binary" -t "kubefault:$version" .
          docker run --rm "kubefault:$version" check slow-disk
          image=kubefault-$version-image-$(dpkg --print-architecture).tar
          docker save --output "dist/$image" "kubefault:$version"
          cd dist && shasum -a 256 "$image" > "$image.sha256"
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.runner }}
          path: dist

  draft:
    # One platform's failure leaves out only its own packages.
    if: ${{ !cancelled() && github.ref_type == 'tag' }}
    needs: package
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          merge-multiple: true
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." dist/*
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
