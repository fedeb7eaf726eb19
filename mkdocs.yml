site_name: jaxgp
# The manual links to results and examples, so the site is built from the repository's root.
docs_dir: .
site_dir: ../jaxgp-site
exclude_docs: |
  *
  !/README.md
  !/CHANGELOG.md
  !/CONTRIBUTING.md
  !/LICENSE
  !/docs/**
  !/results/**
  !/scripts/examples/*.*
  /results/*/data/**
theme:
  name: material
  font: false
plugins:
  - same-dir
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            show_root_heading: true
            show_source: false
hooks:
  - scripts/mkdocs_hooks.py
markdown_extensions:
  - pymdownx.superfences
validation:
  anchors: warn
not_in_nav: /results/**
nav:
  - README.md
  - Getting started: [docs/tutorial.md, docs/terms.md, docs/coming-from-deap.md]
  - Problems: [docs/truth-tables.md, docs/trails.md, docs/regression.md]
  - Searches: [docs/methods.md, docs/selection.md, docs/goal-splitting.md]
  - Your own code: [docs/own-loop.md, docs/own-problems.md, docs/extending.md]
  - Publishing: [docs/statistics.md, docs/reports.md, docs/papers.md]
  - Large jobs: [docs/scaling.md, docs/gpu.md]
  - Reference:
      - docs/command-line.md
      - docs/api.md
      - docs/reference/index.md
      - docs/results-format.md
  - Development: [CONTRIBUTING.md, docs/architecture.md, CHANGELOG.md]
