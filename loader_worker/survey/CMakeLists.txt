stoker_library(stoker_survey
  SOURCES
    agenda.cpp
    array_field.cpp
    clues.cpp
    default_fields.cpp
    disk_cache.cpp
    field_joiner.cpp
    file_list.cpp
    finder.cpp
    homes.cpp
    identify.cpp
    indexer.cpp
    inspector.cpp
    list_lengths.cpp
    listed_field.cpp
    matches.cpp
    memos.cpp
    merger.cpp
    part_list.cpp
    row_agreement.cpp
    shelf.cpp
    slices.cpp
    surveyor.cpp
  PUBLIC stoker_convention stoker_read
  PRIVATE ${DEFLATE_LIBRARY})
