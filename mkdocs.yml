site_name: jaxggm
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
exclude_docs: '*.py'
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [pymdownx.superfences, pymdownx.highlight, tables, toc: {permalink: true}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/doctests.py]
            filters: ["!^_"]
            show_root_heading: true
            show_root_full_path: true
            show_source: false
            show_if_no_docstring: false
            separate_signature: true
nav:
  - index.md
  - tutorial.md
  - Choosing a graph: [data.md, selection.md, false_edges.md, nodewise.md, ising.md, sparse.md]
  - Reporting it: [reporting.md, resampling.md, inference.md]
  - Methods: [fitting.md, penalties.md, derivatives.md, learning.md, simulation.md, devices.md]
  - Reference: [api.md, switching.md, sklearn.md, benchmarks.md, architecture.md]
