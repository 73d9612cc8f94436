stoker_library(stoker_hdf5
  SOURCES
    array_facts.cpp
    attributes.cpp
    driver.cpp
    failures.cpp
    file.cpp
    heap_objects.cpp
    lent_filters.cpp
    node.cpp
    other_files.cpp
    pipeline.cpp
    record_type.cpp
    short_chunks.cpp
    tree_nodes.cpp
    types.cpp
    virtual_mappings.cpp
    repack/contents.cpp
    repack/objects.cpp
    repack/output_driver.cpp
    repack/pointers.cpp
    repack/samples.cpp
    repack/skeleton.cpp
    repack/slabs.cpp
    repack/subject.cpp
    repack/values.cpp
  PUBLIC stoker_array
  PRIVATE HDF5::HDF5)
