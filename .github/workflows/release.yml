# A tag such as v0.2.0 becomes a release with the archives for Linux and Windows, and their checksums.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Check that the tag is the project's version
        run: grep --fixed-strings "project(moraine VERSION ${GITHUB_REF_NAME#v} " CMakeLists.txt

      # One job builds both, so that the GPU's code is compiled once and is the same in both.
      - name: Build for Linux
        run: ./run package

      - name: Build for Windows
        run: ./run package windows

      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" --verify-tag --title "Moraine ${GITHUB_REF_NAME#v}" \
            --notes "CHANGELOG.md has what is new. The build for Windows is a preview: see docs/windows.md." \
            build-package/moraine-*.tar.gz build-package/moraine-*.tar.gz.sha256 \
            build-windows/moraine-*.zip build-windows/moraine-*.zip.sha256
