site_name: flwr-robust
site_description: A Flower plugin that screens out clients with poisoned data
site_dir: build/site
use_directory_urls: false # so that the pages also open from a folder

theme:
  name: material
  font: false # it would load fonts from Google
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/defend-an-app.md
      - tutorials/check-files.md
      - Compare defences: tutorials/compare-defences.ipynb
  - Guides:
      - Adoption: adoption.md
      - tasks.md
      - cleaning.md
      - Deployment: deployment.md
      - Operating: operating.md
      - report.md
      - privacy.md
      - your-data.md
      - simulation.md
      - experiments.md
      - scale.md
  - Reference:
      - Names, limits and formats: reference.md
      - api.md
      - method.md
      - architecture.md
  - Evidence:
      - results.md
      - backdoors.md
      - data.md

exclude_docs: |
  hooks.py
  __pycache__/
  tutorials/digits-app/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocs-jupyter:
      include: ["*.ipynb"]
      cache: false
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/hooks.py]
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
