stoker_library(stoker_repack
  SOURCES
    pending_file.cpp
    repack.cpp
    row_shuffler.cpp
  PUBLIC stoker_opening)
