# Not by pkg-config, whose file for it demands the headers of libxml2.
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_library(HWLOC_LIBRARY hwloc REQUIRED)

stoker_library(stoker_cores
  SOURCES
    core_ledger.cpp
    cores.cpp
    placement.cpp
    topology.cpp
  PUBLIC stoker_host
  PRIVATE ${HWLOC_LIBRARY})
target_include_directories(stoker_cores SYSTEM PRIVATE ${HWLOC_INCLUDE_DIR})
