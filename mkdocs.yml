site_name: bayeszoo
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
validation:
  anchors: warn
nav:
  - index.md
  - Your own models:
      - first-bayes-factor.md
      - meaning.md
      - mixed-models.md
      - estimators.md
      - trust.md
      - referee.md
      - coming-from.md
      - gibbs.md
      - em.md
      - large-models.md
      - scaling-out.md
  - Case studies:
      - spectral-lines.md
      - pentaquark.md
      - beta-binomial.md
      - light-bulbs.md
      - polynomial-order.md
      - classifier.md
      - saturn.md
      - abell.md
      - editing.md
      - demos.md
  - Reference:
      - api.md
      - command-line.md
      - data-files.md
      - run-folder.md
      - limits.md
      - benchmarks.md
      - contributing.md
