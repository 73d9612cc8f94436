pkg_check_modules(codecs REQUIRED IMPORTED_TARGET blosc liblz4 liblzf libzstd)
pkg_check_modules(liburing REQUIRED IMPORTED_TARGET liburing)

# Apart from the rest, so that the fuzzers need no more than this.
stoker_library(stoker_filters
  SOURCES
    decode/block_frames.cpp
    decode/codecs.cpp
    decode/filters.cpp
    decode/fletcher32.cpp
    decode/shuffle.cpp
  PUBLIC stoker_common
  PRIVATE ${DEFLATE_LIBRARY} PkgConfig::codecs)
set_source_files_properties(decode/fletcher32.cpp decode/shuffle.cpp PROPERTIES COMPILE_OPTIONS -O3)

stoker_library(stoker_worker
  SOURCES
    tasks.cpp
    batch/batch_filler.cpp
    batch/gather.cpp
    batch/value_mapper.cpp
    decode/convert.cpp
    decode/elements.cpp
    decode/streaming_copy.cpp
    decode/strided_copy.cpp
    hdf5/dataset.cpp
    hdf5/driver.cpp
    hdf5/element_type.cpp
    hdf5/file.cpp
    hdf5/lent_filters.cpp
    hdf5/library_reader.cpp
    hdf5/matches.cpp
    hdf5/number_type.cpp
    hdf5/other_files.cpp
    hdf5/packing.cpp
    hdf5/pipeline.cpp
    hdf5/record_type.cpp
    index/catalog.cpp
    index/dataset_identity.cpp
    index/field_surveyor.cpp
    index/file_list.cpp
    index/indexer.cpp
    index/inspector.cpp
    index/layout.cpp
    index/surveyor.cpp
    io/data_file.cpp
    io/fetcher.cpp
    io/file_table.cpp
    io/uring_reader.cpp
    memo/disk_cache.cpp
    memo/memos.cpp
    memo/provenance.cpp
    pool/pools.cpp
    read/piece.cpp
    read/row_reader.cpp
    repack/contents.cpp
    repack/objects.cpp
    repack/output_driver.cpp
    repack/pointers.cpp
    repack/samples.cpp
    repack/skeleton.cpp
    repack/slabs.cpp
    repack/subject.cpp
    repack/values.cpp
  PUBLIC stoker_common stoker_filters HDF5::HDF5
  PRIVATE ${DEFLATE_LIBRARY} PkgConfig::liburing)
# A fused multiply-add rounds once, so it would give other bits than a processor without one.
set_source_files_properties(batch/value_mapper.cpp decode/convert.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-trapping-math")

stoker_program(stoker-worker INSTALL SOURCES main.cpp PRIVATE stoker_worker)
