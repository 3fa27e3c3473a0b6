# Copy to .github/workflows/gate.yml, and put the repository and revision of onnx-matrix in its place below.
name: models
# A pull request can use only its own caches and those of the default branch, so that must run too.
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
  pull-requests: write

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          lfs: true
      - id: gate
        uses: OWNER/onnx-matrix@REVISION
        with:
          matrix: matrix.toml
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: onnx-matrix
          path: ${{ steps.gate.outputs.results }}/report.html
