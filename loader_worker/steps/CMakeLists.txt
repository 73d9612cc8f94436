stoker_library(stoker_steps
  SOURCES
    batch_filler.cpp
    cut_finder.cpp
    cut_mapper.cpp
    gather.cpp
    moment_sums.cpp
    pad.cpp
    sample_facts.cpp
    sample_geometry.cpp
    value_mapper.cpp
  PUBLIC stoker_read)
set_source_files_properties(moment_sums.cpp value_mapper.cpp
  PROPERTIES COMPILE_OPTIONS "${EXACT_VECTOR_CODE}")
