name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # Lint, types and every test, with the cross compilers and emulators that only Debian packages.
  everything:
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run

  hosts:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, windows-latest, macos-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install ".[test]"
      - run: edgeevo run swing-up --out runs/swing-up
      - uses: actions/upload-artifact@v4
        with:
          name: policy-${{ matrix.os }}-${{ matrix.python }}
          path: runs/swing-up/policy.json
      # Without CI in its environment, a test skips if it lacks one of Debian's tools.
      - run: env -u CI pytest -n auto
        shell: bash

  same-policy:
    needs: hosts
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: policy-*
      - name: Every host trained the same policy file
        run: diff --brief --from-file ./policy-*/policy.json
