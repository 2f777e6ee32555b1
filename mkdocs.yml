site_name: okulo
site_dir: build/site
use_directory_urls: false # so that the site also works from a folder
strict: true
validation: { omitted_files: warn, unrecognized_links: warn, anchors: warn }
exclude_docs: /site.py
hooks: [docs/site.py]
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: { show_root_heading: true, show_source: false, heading_level: 3, show_bases: false, members_order: source }
nav:
  - Home: index.md
  - First steps: [getting-started.md, tutorial.md, sb3.md]
  - Daily work: [environments.md, games.md, agents.md, runs.md, experiments.md, reports.md, resuming.md, hardware.md]
  - Research methods: [atari100k.md, instructions.md, formulas.md, keypoints.md, world-model.md, generalization.md, tuning.md]
  - Measurements: [results.md, speed.md]
  - Extending: [own-method.md, architecture.md]
  - Reference: [api.md, settings.md, CHANGELOG.md]
