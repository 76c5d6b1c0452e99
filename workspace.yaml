load_from:
  - python_module: hery_pipelines.orchestration.location
