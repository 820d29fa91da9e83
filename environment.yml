# conda env create -f environment.yml && conda activate pyrobust && pip install .
name: pyrobust
channels:
  - conda-forge
dependencies:
  - python>=3.9
  - pip
  - cxx-compiler
  - cmake>=3.24
  - ninja
  - pybind11>=2.12
  - eigen
