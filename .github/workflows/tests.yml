name: Tests

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    env:
      OMP_NUM_THREADS: "1"
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
      - uses: actions/setup-node@v7
        with:
          node-version: 26
          cache: npm
      - run: pip install --editable ".[dev]" && npm ci
      - run: ruff check . && ruff format --check . && mypy --platform linux && lint-imports && npm run lint
      - run: npm test
      # A runner has no ../shared. Without CI set, the tests that read it skip.
      - run: env -u CI pytest --numprocesses auto
