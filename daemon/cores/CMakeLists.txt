pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc>=2.1)

stoker_library(stoker_cores
  SOURCES
    core_ledger.cpp
    cores.cpp
    placement.cpp
    topology.cpp
  PUBLIC stoker_host
  PRIVATE PkgConfig::hwloc)
