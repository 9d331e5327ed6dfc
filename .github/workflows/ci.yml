name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/cache@v4
        with:
          path: ~/.cache/huggingface
          key: clip-weights
      - run: .ci/run
  colab:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m venv /tmp/colab && /tmp/colab/bin/pip install --no-cache-dir -r tests/colabs/colab_packages.txt
      - run: pip install --no-cache-dir . hypothesis ipykernel nbclient pytest
      - run: pytest tests/colabs/test_notebooks.py
        env:
          COLAB_PYTHON: /tmp/colab/bin/python
