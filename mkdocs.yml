site_name: edgeevo
site_description: Evolve small neural controllers, compile them to C or ONNX, and test them on a board
site_dir: build/site
use_directory_urls: false  # so that the site also opens from a folder
exclude_docs: |
  hooks.py
  __pycache__/

theme:
  name: material
  font: false  # no requests to another host
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Guide:
      - guide/plant.md
      - guide/models.md
      - guide/signal-path.md
      - guide/sim-to-real.md
      - guide/identification.md
      - guide/training.md
      - guide/evaluation.md
      - guide/specifications.md
      - guide/export.md
      - guide/flashing.md
      - guide/rigs.md
      - guide/ci.md
      - guide/gymnasium.md
      - guide/scheduling.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/tasks.md
      - reference/policies.md
      - reference/imperfections.md
      - reference/logs.md
      - reference/identification.md
      - reference/training.md
      - reference/methods.md
      - reference/exports.md
      - reference/boards.md
      - reference/rig-safety.md
      - reference/gymnasium.md
      - reference/files.md
      - protocol.md
      - reference/hosts.md
  - results.md
  - design.md
