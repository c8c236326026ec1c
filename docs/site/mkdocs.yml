# Zensical reads this, in the folder that gather.py fills.
site_name: wavetile
use_directory_urls: false
theme:
  font: false
  features: [navigation.footer, content.code.copy]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [site.css]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } }
nav:
  - Overview: index.md
  - Installing: installing.md
  - Tutorial, in Rust: rust.md
  - Tutorial, with scripts: tutorial.md
  - From Triton or TileLang: migrating.md
  - Writing kernels:
      - Kernels in Rust: reference/kernel.md
      - Scripts: language.md
      - Kernel library: kernels.md
      - Tuning: tuning.md
      - Debugging: debugging.md
      - Emulator: emulator.md
      - AMD GPUs: amd.md
      - AMD errata: errata.md
      - NVIDIA GPUs: nvidia.md
  - Running them:
      - Python: python.md
      - Command line: cli.md
      - Runtime: runtime.md
      - Weights: weights.md
      - Shipping: shipping.md
      - hipDNN: hipdnn.md
  - Performance: performance.md
  - Reference:
      - Rust API: api/wavetile/index.html
      - Rust runtime: api/wavetile_runtime/index.html
      - Formats and limits: formats.md
      - Script names: reference/names.md
      - AMD:
          - Tags: reference/rocm/target_tags.md
          - Instructions: reference/rocm/op.md
          - Script names: reference/rocm/script.md
          - Variants: reference/rocm/operator.md
          - Pools and pipelines: reference/rocm/lang.md
      - NVIDIA:
          - Tags: reference/cuda/target_tags.md
          - Instructions: reference/cuda/op.md
          - Script names: reference/cuda/script.md
          - Variants: reference/cuda/operator.md
          - Pools and pipelines: reference/cuda/lang.md
  - Extending: extending.md
  - Architecture: architecture.md
  - Changelog: source/CHANGELOG.md.md
