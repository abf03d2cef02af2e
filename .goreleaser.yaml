# `goreleaser release --snapshot --clean` builds the packages into target/dist. CONTRIBUTING.md says what it needs.
version: 2
project_name: sluicegate
dist: target/dist

before:
  hooks:
    - mkdir -p target/extras/completions
    - cargo bundle-licenses --format yaml --prefer MIT --output target/extras/THIRD-PARTY-LICENSES.yaml

builds:
  - builder: rust
    targets: [x86_64-unknown-linux-gnu]
    flags: [--release, --locked, --package=sluicegate]
    hooks:
      post:
        # Zig 0.13 links against glibc 2.28, and later ones against a later one.
        - sh -c 'test "$(objdump -T "$0" | grep -o "GLIBC_[0-9.]*" | sort -V | tail -1)" = GLIBC_2.28' '{{ .Path }}'
        - "'{{ .Path }}' man target/extras/man"
        - sh -c 'gzip -9nf target/extras/man/*.1'
        - sh -c 'for shell in bash zsh fish; do "$0" completions $shell >target/extras/completions/sluicegate.$shell; done' '{{ .Path }}'

archives:
  - wrap_in_directory: true
    files:
      - README.md
      - CHANGELOG.md
      - LICENSE-*
      - docs
      - {src: target/extras/THIRD-PARTY-LICENSES.yaml, strip_parent: true}
      - {src: target/extras/man, dst: man}
      - {src: target/extras/completions, dst: completions}

nfpms:
  - formats: [deb]
    description: Holds a rolling update until each new instance is passing in the Consul catalog
    maintainer: The sluicegate developers
    license: MIT OR Apache-2.0
    section: admin
    dependencies: [libc6 (>= 2.28), passwd]
    recommends: [ca-certificates]
    scripts:
      postinstall: docs/deploy/postinst
    contents:
      - {src: docs/deploy/sluicegate.service, dst: /usr/lib/systemd/system/sluicegate.service}
      - {src: docs/deploy/supervisor.toml, dst: /etc/sluicegate/supervisor.toml, type: config|noreplace}
      - {src: target/extras/man/*.gz, dst: /usr/share/man/man1/}
      - {src: target/extras/completions/sluicegate.bash, dst: /usr/share/bash-completion/completions/sluicegate}
      - {src: target/extras/completions/sluicegate.zsh, dst: /usr/share/zsh/vendor-completions/_sluicegate}
      - {src: target/extras/completions/sluicegate.fish, dst: /usr/share/fish/vendor_completions.d/sluicegate.fish}
      - {src: LICENSE-*, dst: /usr/share/doc/sluicegate/}
      - {src: target/extras/THIRD-PARTY-LICENSES.yaml, dst: /usr/share/doc/sluicegate/}

checksum:
  name_template: checksums.txt
