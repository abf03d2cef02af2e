name: sluicegate
description: Rolls a Nomad job or a stack out through the gate, and writes the job summary

inputs:
  file:
    description: A job file, or a stack if its name ends in .toml
    required: true
  flags:
    description: More arguments, one a line, such as --zero-downtime or --var=version=2
    default: ""
  version:
    description: The tag of the release to download. The default is the release that this action belongs to, however it is pinned. None is needed if sluicegate is on PATH.
    default: ""

runs:
  using: composite
  steps:
    - name: Install sluicegate
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        REPOSITORY: ${{ github.action_repository || github.repository }}
        TAG: ${{ inputs.version }}
      run: |
        command -v sluicegate >/dev/null && exit
        # The action's own ref may be a commit or a branch. Each release is tagged with the crate's version.
        [[ -n $TAG ]] || TAG=v$(sed -n '/^version = /{s/.*"\(.*\)".*/\1/p;q}' "$GITHUB_ACTION_PATH/Cargo.toml")
        url=$GITHUB_SERVER_URL/$REPOSITORY/releases/download/$TAG
        download() {
          curl --fail --silent --show-error --location --retry 3 --output "$1" "$url/$1" && return
          # A private repository gives its files only through the API.
          command -v gh >/dev/null && gh release download "$TAG" --repo "$REPOSITORY" --pattern "$1" && return
          echo "::error::cannot download $url/$1; install curl, set the input 'version' to a release's tag, or put sluicegate on PATH"
          exit 1
        }
        cd "$(mktemp -d "$RUNNER_TEMP/sluicegate.XXXXXX")"
        download checksums.txt
        download "$(sed -n 's/.* \([^ /]*_linux_amd64\.tar\.gz\)$/\1/p' checksums.txt)"
        sha256sum --check --ignore-missing checksums.txt
        tar --extract --strip-components=1 --file ./*.tar.gz
        pwd >>"$GITHUB_PATH"
    - name: Roll out
      shell: bash
      env:
        FILE: ${{ inputs.file }}
        FLAGS: ${{ inputs.flags }}
      run: |
        if [[ $FILE == *.toml ]]; then verb=apply; else verb=run; fi
        flags=()
        while read -r flag; do
          [[ -z $flag ]] || flags+=("$flag")
        done <<<"${FLAGS//$'\r'/}"
        exec sluicegate "$verb" --report "$GITHUB_STEP_SUMMARY" "${flags[@]}" -- "$FILE"
