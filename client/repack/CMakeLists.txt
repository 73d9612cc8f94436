stoker_library(stoker_repack
  SOURCES
    output_check.cpp
    pending_file.cpp
    repack.cpp
    row_shuffler.cpp
  PUBLIC stoker_opening)
