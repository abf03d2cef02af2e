name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: release
          create-args: goreleaser=2.11.2 zig=0.13.0
      - run: cargo install --locked cargo-zigbuild cargo-bundle-licenses
      - name: Check that the tag is the crate's version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: goreleaser release --clean
        shell: bash -el {0}
        env:
          GITHUB_TOKEN: ${{ github.token }}
