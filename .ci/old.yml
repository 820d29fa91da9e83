# The oldest environment that is supported. `make test-old` runs the CPU tests in it.
channels:
  - conda-forge
dependencies:
  - python=3.9
  - pip
  - pytorch-cpu=1.13
  - torchvision=0.14=cpu*
  - numpy=1.22
  - pillow=9.5
  - setuptools<81  # pytorch-lightning 0.7.6 imports pkg_resources
