# All that builds and tests Stoker, for machines without apt or without root:
#
#   conda env create --file environment.yml && conda activate stoker
name: stoker
channels:
  - conda-forge
  - nodefaults
dependencies:
  - binutils
  - ccache
  - cmake>=3.26
  - gxx=14
  - ninja
  - pip
  - pkg-config
  - python>=3.10,<3.14
  # What is built then runs on RHEL 8 and anything newer.
  - sysroot_linux-64=2.28

  - blosc
  - bzip2
  - cereal
  - cli11
  - fmt
  - libboost-devel
  - libdeflate
  - libhwloc
  - liblzf
  - libpng
  - liburing
  - libutf8proc
  - libzip
  - lz4-c
  - ncurses
  - nlohmann_json
  - onednn=*=omp*
  - spdlog>=1.15
  - zlib
  - zstd

  # For the tests.
  - gmock
  - libfuse3
  - libseccomp
  - openmpi
  - socat
  - tmux
  - xz
