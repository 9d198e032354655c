site_name: fastema
theme:
  name: material
  font: false
use_directory_urls: false
nav:
  - index.md
  - averages.md
  - statistics.md
  - recipes.md
  - operators.md
  - accuracy.md
  - frames.md
  - streams.md
  - dask.md
  - chart-family.md
  - forecasts.md
  - training.md
  - migrating.md
  - performance.md
  - architecture.md
  - api.md
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warnings: false}
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
