pkg_check_modules(liburing REQUIRED IMPORTED_TARGET liburing)

add_subdirectory(codec)

stoker_library(stoker_worker
  SOURCES
    array/catalog.cpp
    array/layout.cpp
    format/hdf5/dataset.cpp
    format/hdf5/driver.cpp
    format/hdf5/element_type.cpp
    format/hdf5/file.cpp
    format/hdf5/lent_filters.cpp
    format/hdf5/library_reader.cpp
    format/hdf5/matches.cpp
    format/hdf5/number_type.cpp
    format/hdf5/other_files.cpp
    format/hdf5/packing.cpp
    format/hdf5/pipeline.cpp
    format/hdf5/record_type.cpp
    format/hdf5/repack/contents.cpp
    format/hdf5/repack/objects.cpp
    format/hdf5/repack/output_driver.cpp
    format/hdf5/repack/pointers.cpp
    format/hdf5/repack/samples.cpp
    format/hdf5/repack/skeleton.cpp
    format/hdf5/repack/slabs.cpp
    format/hdf5/repack/subject.cpp
    format/hdf5/repack/values.cpp
    read/piece.cpp
    read/pools.cpp
    read/row_reader.cpp
    steps/batch_filler.cpp
    steps/gather.cpp
    steps/value_mapper.cpp
    store/data_file.cpp
    store/fetcher.cpp
    store/file_table.cpp
    store/uring_reader.cpp
    survey/dataset_identity.cpp
    survey/disk_cache.cpp
    survey/field_surveyor.cpp
    survey/file_list.cpp
    survey/indexer.cpp
    survey/inspector.cpp
    survey/memos.cpp
    survey/provenance.cpp
    survey/surveyor.cpp
    tasks.cpp
    values/convert.cpp
    values/elements.cpp
    values/streaming_copy.cpp
    values/strided_copy.cpp
  PUBLIC stoker_common stoker_codec HDF5::HDF5
  PRIVATE ${DEFLATE_LIBRARY} PkgConfig::liburing)
# A fused multiply-add rounds once, so it would give other bits than a processor without one.
set_source_files_properties(steps/value_mapper.cpp values/convert.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-trapping-math")

stoker_program(stoker-worker INSTALL SOURCES main.cpp PRIVATE stoker_worker)
