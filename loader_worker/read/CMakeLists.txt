stoker_library(stoker_read
  SOURCES
    array_reader.cpp
    box_reader.cpp
    carry_over.cpp
    chunks.cpp
    field_reader.cpp
    field_rows.cpp
    heap_reader.cpp
    piece.cpp
    pool_loader.cpp
    pools.cpp
    row_reader.cpp
    shared_loads.cpp
  PUBLIC stoker_array
  PRIVATE stoker_convention)
