# Fails a pull request that adds a hidden sync, and marks its line. Save it in .github/workflows/.
# gpu-streamdiag and the project's packages must be installed on the runner.
name: GPU tests
on: [push, pull_request]
permissions:
  actions: read
  contents: read
  security-events: write
jobs:
  syncs:
    runs-on: [self-hosted, gpu]
    steps:
      - uses: actions/checkout@v4
      - run: gpu-streamdiag watch --baseline syncs.toml --sarif syncs.sarif --html syncs.html -- pytest
      - if: ${{ !cancelled() && hashFiles('syncs.sarif') != '' }}
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: syncs.sarif
          category: gpu-streamdiag
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: syncs
          path: syncs.html
