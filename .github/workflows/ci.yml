name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    # Debian's, where Chromium is an ordinary package.
    container:
      image: python:${{ matrix.python }}-bookworm
      options: --init --shm-size 2g
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12"]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
