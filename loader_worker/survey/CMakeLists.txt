stoker_library(stoker_survey
  SOURCES
    agenda.cpp
    disk_cache.cpp
    field_joiner.cpp
    file_list.cpp
    finder.cpp
    indexer.cpp
    inspector.cpp
    matches.cpp
    memos.cpp
    merger.cpp
    row_agreement.cpp
    shelf.cpp
    slices.cpp
    surveyor.cpp
  PUBLIC stoker_convention stoker_read
  PRIVATE ${DEFLATE_LIBRARY})
