name: onnx-matrix gate
description: Judge a pull request's change of runtime pins or ONNX models against its base.
branding:
  icon: check-circle
  color: blue

inputs:
  matrix:
    description: The matrix file.
    default: matrix.toml
  base:
    description: The revision to compare with, fetched if the clone lacks it. By default, what the change was built on.
    default: ""
  arguments:
    description: More options of `orchestrate gate`, such as --check-only.
    default: ""
  python-version:
    description: The Python that runs the tool, and by default the runtimes.
    default: "3.12"
  comment:
    description: Whether to keep a comment on the pull request. That needs the permission pull-requests:write.
    default: "true"
  token:
    description: For the comment.
    default: ${{ github.token }}

outputs:
  exit-code:
    description: 0 where the change passes, 1 where it fails, and more where it could not be judged.
    value: ${{ steps.gate.outputs.code }}
  results:
    description: The folder with report.html and comment.md.
    value: ${{ steps.gate.outputs.results }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    - name: Install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/*}/../lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        "$PYTHON" -m venv "$RUNNER_TEMP/onnx-matrix-tool"
        bin=$(ls -d "$RUNNER_TEMP"/onnx-matrix-tool/[bS]*)
        "$bin/python" -m pip install -q uv
        "$bin/python" -m uv pip install -q --python "$RUNNER_TEMP/onnx-matrix-tool" "${GITHUB_ACTION_PATH}[data]"

    # Venvs hold the path of their Python, so that is part of the key.
    - uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/onnx-matrix-cache
        key: onnx-matrix-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-none
        restore-keys: onnx-matrix-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-

    - id: gate
      name: Judge the change
      shell: bash
      env:
        MATRIX: ${{ inputs.matrix }}
        BASE: ${{ inputs.base }}
        EVENT_BASE: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
        ARGUMENTS: ${{ inputs.arguments }}
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # The workflow's own Python is left as it is, so ours must be told where its libpython lies.
        export LD_LIBRARY_PATH="${PYTHON%/*}/../lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        export ONNX_MATRIX_CACHE="$RUNNER_TEMP/onnx-matrix-cache"
        orchestrate=$(ls -d "$RUNNER_TEMP"/onnx-matrix-tool/[bS]*)/orchestrate
        results="$RUNNER_TEMP/onnx-matrix-results"
        rm -rf "$results"
        # GitHub merges a pull request into its branch as that is now, which can be newer than the event's base.
        parents=$(git cat-file -p HEAD | sed -n '/^$/q; s/^parent //p')
        if [ -z "$BASE" ] && [[ ${GITHUB_REF:-} == refs/pull/*/merge && $(git rev-parse HEAD) == "${GITHUB_SHA:-}" ]]; then
          BASE=${parents%%$'\n'*}
        fi
        BASE=${BASE:-$EVENT_BASE}
        if ! git cat-file -e "$BASE^{commit}" 2>/dev/null && git fetch -q --no-tags --depth=1 origin -- "${BASE#origin/}"; then
          BASE=$(git rev-parse FETCH_HEAD)
        fi
        read -ra more <<<"$ARGUMENTS"
        code=0
        "$orchestrate" gate --base "$BASE" --out "$results" "${more[@]}" -- "$MATRIX" || code=$?
        if [ ! -f "$results/comment.md" ]; then
          mkdir -p "$results"
          printf '<!-- onnx-matrix -->\n\n## onnx-matrix: this change could not be judged\n\nThe log says why.\n' >"$results/comment.md"
        fi
        cat "$results/comment.md" >>"$GITHUB_STEP_SUMMARY"
        "$orchestrate" cache prune --days 30 >/dev/null
        {
          echo "code=$code"
          echo "results=$results"
          echo "ran=$([ -f "$results/report.html" ] || [ "$code" != 0 ] && echo true)"
          echo "environments=$(find "$ONNX_MATRIX_CACHE" -maxdepth 2 -type d | sort | git hash-object --stdin)"
        } >>"$GITHUB_OUTPUT"

    # Saved before the verdict, since a failed gate is the one that will be run again.
    - if: steps.gate.outputs.ran == 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/onnx-matrix-cache
        key: onnx-matrix-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-${{ steps.gate.outputs.environments }}

    - name: Comment
      if: inputs.comment == 'true' && github.event.pull_request.number
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        NUMBER: ${{ github.event.pull_request.number }}
        RESULTS: ${{ steps.gate.outputs.results }}
        RAN: ${{ steps.gate.outputs.ran }}
      run: |
        issues="repos/$GITHUB_REPOSITORY/issues"
        ours='.[] | select(.body | startswith("<!-- onnx-matrix -->")) | .id'
        id=$(gh api --paginate "$issues/$NUMBER/comments" --jq "$ours" | tail -n 1) || id=
        if [ -n "$id" ]; then
          request=(--method PATCH "$issues/comments/$id")
        elif [ "$RAN" = true ]; then
          request=(--method POST "$issues/$NUMBER/comments")
        else
          exit 0
        fi
        gh api --silent "${request[@]}" --field "body=@$RESULTS/comment.md" ||
          echo "::notice::The token may not comment, as on a fork. The verdict is in the step summary."

    - name: Verdict
      shell: bash
      env:
        CODE: ${{ steps.gate.outputs.code }}
      run: exit "$CODE"
