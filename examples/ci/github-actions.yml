# Save as .github/workflows/faults.yml. It runs `make test` under the built-in faults, in four shards.
# Set the repository variable KUBEFAULT_GIT to the URL that you get kubefault from.
name: faults
on: [push, pull_request]
permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    steps:
      - run: cargo install --locked --git "$SOURCE" --root . kubefault
        env:
          SOURCE: ${{ vars.KUBEFAULT_GIT }}
      - uses: actions/upload-artifact@v6
        with:
          name: kubefault
          path: bin/kubefault

  shard:
    needs: build
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v7
        with:
          name: kubefault
      - uses: actions/cache@v5
        with:
          path: ~/.cache/kubefault
          key: kubefault-kubernetes-1.34.3-etcd-3.5
      - run: |
          chmod +x kubefault
          ./kubefault matrix --lab --kubernetes 1.34.3 --seeds 2 --shard "$SHARD" --out results -- make test
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: results

  # Make this the required check. It also fails if a shard is missing, or if no fault fired at all.
  report:
    needs: shard
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v7
        with:
          name: kubefault
      - uses: actions/download-artifact@v7
        with:
          pattern: shard-*
          merge-multiple: true
          path: results
      - run: |
          chmod +x kubefault
          ./kubefault report results --out report
      - run: cat report/report.md >> "$GITHUB_STEP_SUMMARY"
        if: always()
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: report
          path: report
