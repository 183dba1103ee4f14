name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        # macos-15 is Apple silicon with a virtual Metal GPU. 3.13 is the last Python that metalcompute has wheels for.
        include:
          - { os: ubuntu-24.04, python: "3.11" }
          - { os: macos-15, python: "3.13" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make test
      - if: ${{ !cancelled() }}
        run: .venv/bin/tractlab doctor
