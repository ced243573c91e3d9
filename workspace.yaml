load_from:
  - python_module:
      module_name: dsm_platform.defs.location
      location_name: dsm_platform
