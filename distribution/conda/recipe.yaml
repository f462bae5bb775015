# rattler-build build --recipe distribution/conda --channel conda-forge
# variants.yaml chooses the versions, and a build for the CPU, for CUDA, or both.
package:
  name: packrun
  version: 0.1.0

source:
  path: ../..

build:
  string: ${{ 'cpu' if cuda == 'none' else 'cuda' ~ cuda | replace('.', '') }}_torch${{ pytorch | replace('.', '') }}_h${{ hash }}
  script: build.sh

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake >=3.25
    - ninja
    - if: cuda != 'none'
      then:
        - cuda-nvcc_${{ target_platform }}
        - cuda-version ${{ cuda }}.*
  host:
    - python
    - pytorch ==${{ pytorch }} ${{ 'cpu*' if cuda == 'none' else 'cuda*' }}
    - libtorch
    - cli11
    - fmt
    - hdf5 * nompi*
    - libiconv
    - libjpeg-turbo
    - libpng
    - nlohmann_json
    - openmpi
    - yaml-cpp
    - zlib
    - if: cuda != 'none'
      then:
        - cuda-version ${{ cuda }}.*
        - cuda-cudart-dev
        - cuda-cupti-dev
        - libcublas-dev
        - libcusolver-dev
        - libcusparse-dev
  run:
    - python
    - pytorch ==${{ pytorch }} ${{ '*' if cuda == 'none' else 'cuda*' }}
    - h5py
    - numpy
    - pandas
    - safetensors

tests:
  - script:
      - packrun doctor --only libtorch
      - python -c "import packrun_export"
      - python -c "import packrun; jobs = packrun.run('$PREFIX/share/packrun/jobs/demo-python.yaml', 'out').jobs; assert list(jobs.state) == ['done'] * 4"

about:
  summary: Runs many small PyTorch jobs, several to a GPU where that pays
