find_library(DEFLATE_LIBRARY deflate REQUIRED)  # older packages have no pkg-config file
pkg_check_modules(liburing REQUIRED IMPORTED_TARGET liburing)

stoker_library(stoker_worker
  SOURCES
    tasks.cpp
    batch/batch_filler.cpp
    batch/gather.cpp
    decode/convert.cpp
    decode/filters.cpp
    decode/streaming_copy.cpp
    decode/strided_copy.cpp
    hdf5/dataset.cpp
    hdf5/driver.cpp
    hdf5/element_type.cpp
    hdf5/file.cpp
    hdf5/library_reader.cpp
    hdf5/other_files.cpp
    hdf5/pipeline.cpp
    index/catalog.cpp
    index/file_list.cpp
    index/indexer.cpp
    index/inspector.cpp
    index/layout.cpp
    index/surveyor.cpp
    io/data_file.cpp
    io/fetcher.cpp
    io/file_table.cpp
    io/memory_limit.cpp
    io/uring_reader.cpp
    pool/pools.cpp
    read/piece.cpp
    read/row_reader.cpp
  PUBLIC stoker_common HDF5::HDF5
  PRIVATE ${DEFLATE_LIBRARY} PkgConfig::liburing)
# A fused multiply-add rounds once, so it would give other bits than a processor without one.
set_source_files_properties(decode/convert.cpp decode/filters.cpp
  PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-trapping-math")

stoker_program(stoker-worker INSTALL SOURCES main.cpp PRIVATE stoker_worker)
