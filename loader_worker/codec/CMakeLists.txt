pkg_check_modules(codecs REQUIRED IMPORTED_TARGET blosc liblz4 liblzf libzstd)

stoker_library(stoker_codec
  SOURCES
    block_frames.cpp
    codecs.cpp
    filters.cpp
    fletcher32.cpp
    shuffle.cpp
  PUBLIC stoker_common
  PRIVATE ${DEFLATE_LIBRARY} PkgConfig::codecs)
set_source_files_properties(fletcher32.cpp shuffle.cpp PROPERTIES COMPILE_OPTIONS -O3)
