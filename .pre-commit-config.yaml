# The hooks use the project's own environment, so they match CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: env EXTRAS=dev scripts/python -m ruff check --fix
        language: unsupported
        types_or: [python, pyi]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: env EXTRAS=dev scripts/python -m ruff format
        language: unsupported
        types_or: [python, pyi]
        require_serial: true
      - id: mypy
        name: mypy
        entry: env EXTRAS=dev scripts/python -m mypy
        language: unsupported
        files: ^jaxgp/
        pass_filenames: false
      - id: import-linter
        name: import-linter
        entry: .venv/bin/lint-imports
        language: unsupported
        files: ^jaxgp/
        pass_filenames: false
