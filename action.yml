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
    description: The tag of the release to download. The default is this action's own. None is needed if sluicegate is on PATH.
    default: ""

runs:
  using: composite
  steps:
    - name: Install sluicegate
      shell: bash
      env:
        GH_TOKEN: ${{ github.token }}
        REPOSITORY: ${{ github.action_repository }}
        TAG: ${{ inputs.version || github.action_ref }}
      run: |
        command -v sluicegate >/dev/null && exit
        cd "$(mktemp -d "$RUNNER_TEMP/sluicegate.XXXXXX")"
        gh release download "$TAG" --repo "$REPOSITORY" --pattern '*_linux_amd64.tar.gz' --pattern checksums.txt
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
