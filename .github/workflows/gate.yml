name: Speed gate

on: pull_request

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # to reach the baseline
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Compare with the baseline commit
        shell: bash # with pipefail
        run: benchmarks/gate | tee -a "$GITHUB_STEP_SUMMARY"
