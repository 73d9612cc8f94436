stoker_library(stoker_values
  SOURCES
    convert.cpp
    elements.cpp
    lists.cpp
    streaming_copy.cpp
    strided_copy.cpp
    strings.cpp
    unpack.cpp
  PUBLIC stoker_common
  PRIVATE PkgConfig::utf8proc)
set_source_files_properties(convert.cpp unpack.cpp PROPERTIES COMPILE_OPTIONS "${EXACT_VECTOR_CODE}")
