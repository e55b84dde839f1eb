name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  ORT_DISABLE_TELEMETRY: "1"

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 25
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", environment: lint }
          - { python: "3.11", environment: faults }
          - { python: "3.11", environment: lowest }
          - { python: "3.11", environment: py311 }
          - { python: "3.12", environment: py312 }
          - { python: "3.13", environment: py313 }
          - { python: "3.14", environment: py314 }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: pip install tox
      - run: tox -e ${{ matrix.environment }}

  compilers:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        backend: [onnxruntime, openvino, tvm, iree, tract, tinygrad, jax, torch, litert,
          onnxscript, onnxslim, onnxoptimizer, onnxsim]
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install tox
      - run: tox -e ${{ matrix.backend }} -- --shard ${{ matrix.shard }}/2 --out results
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: part-${{ matrix.backend }}-${{ matrix.shard }}
          path: results

  report:
    needs: compilers
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: part-*
          path: parts
      - run: pip install .
      - run: graphcert merge parts/* --out results
      - name: Report
        if: ${{ !cancelled() && hashFiles('results/results.json') != '' }}
        run: |
          graphcert report results
          cat results/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results
          path: results
