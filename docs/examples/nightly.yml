# Copy to .github/workflows/nightly.yml. Set the repository variable ONNX_MATRIX to what pip should install:
# a git URL of onnx-matrix, or the path of a copy in your repository.
name: nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: nightly
defaults:
  run:
    shell: bash
env:
  ONNX_MATRIX: ${{ vars.ONNX_MATRIX }}
  ONNX_MATRIX_CACHE: ${{ github.workspace }}/.onnx-matrix-cache

jobs:
  # Resolved once, so that every shard means the same by "latest".
  lock:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install "$ONNX_MATRIX"
      - run: |
          orchestrate lock matrix.toml --platform windows
          orchestrate lock matrix.toml
      - uses: actions/upload-artifact@v4
        with:
          name: lock
          path: matrix.lock

  shard:
    needs: lock
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest]
        shard: [1, 2]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v5
        with:
          name: lock
      - uses: actions/cache@v4
        with:
          path: .onnx-matrix-cache
          key: envs-${{ matrix.os }}-${{ hashFiles('matrix.lock') }}
          restore-keys: envs-${{ matrix.os }}-
      - run: pip install "$ONNX_MATRIX"
      # Findings (1) and gaps (3) are judged after the merge.
      - run: orchestrate matrix.toml --shard ${{ matrix.shard }}/2 --out part || [[ $? == [13] ]]
      - run: orchestrate cache prune --days 14
      - uses: actions/upload-artifact@v4
        with:
          name: part-${{ matrix.os }}-${{ matrix.shard }}
          path: part/results.msgpack

  # One report for each system, so that a shard that is absent on one is not hidden by the other.
  merge:
    needs: shard
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install "$ONNX_MATRIX"
      - uses: actions/download-artifact@v5
        with:
          pattern: part-${{ matrix.os }}-*
          path: parts
      - uses: actions/cache/restore@v4
        with:
          path: results
          key: history-${{ matrix.os }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: history-${{ matrix.os }}-
      - run: |
          rm -f results/report.*
          orchestrate merge parts/* --out results --fail-on-new
      - if: ${{ !cancelled() }}
        run: |
          cat results/report.md >> "$GITHUB_STEP_SUMMARY"
          orchestrate prune results --keep 90
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: results
          key: history-${{ matrix.os }}-${{ github.run_id }}-${{ github.run_attempt }}
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: report-${{ matrix.os }}
          path: |
            results/report.*
            results/junit.xml
