pkg_check_modules(codecs REQUIRED IMPORTED_TARGET blosc liblz4 liblzf libzstd)
find_package(BZip2 REQUIRED)

stoker_library(stoker_codec
  SOURCES
    block_frames.cpp
    blosc2_frame.cpp
    codecs.cpp
    filters.cpp
    fletcher32.cpp
    global_heap.cpp
    shuffle.cpp
  PUBLIC stoker_common
  PRIVATE ${DEFLATE_LIBRARY} BZip2::BZip2 PkgConfig::codecs)
if(TARGET Blosc2::Blosc2)
  target_link_libraries(stoker_codec PRIVATE Blosc2::Blosc2)
  target_compile_definitions(stoker_codec PRIVATE STOKER_HAS_BLOSC2)
endif()
set_source_files_properties(fletcher32.cpp shuffle.cpp PROPERTIES COMPILE_OPTIONS -O3)
