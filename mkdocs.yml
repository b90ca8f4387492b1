site_name: pkc
theme:
  name: mkdocs
  navigation_depth: 3
nav:
  - Start: index.md
  - Guides:
      - guides/llm.md
      - guides/serve.md
      - guides/evaluate.md
      - guides/generate.md
      - guides/gguf.md
      - guides/compile.md
      - guides/train.md
      - guides/perception.md
      - guides/kernels.md
  - Reference:
      - reference/pkc.md
      - reference/torch.md
      - reference/llm.md
      - reference/jax.md
      - reference/special.md
      - reference/block.md
      - reference/operators.md
      - reference/models.md
      - reference/bounds.md
      - reference/commands.md
  - numerics.md
  - benchmarks.md
  - Internals:
      - internals/architecture.md
      - internals/engine.md
      - internals/adding.md
      - internals/checks.md
      - internals/cuda.md
      - internals/speed.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks:
  - tools/write_reference.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [tools/read_docstrings.py]
            allow_inspection: false
            docstring_style: null
            heading_level: 3
            separate_signature: true
            line_length: 100
            show_root_toc_entry: false
            show_source: false
