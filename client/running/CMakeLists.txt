stoker_library(stoker_running
  SOURCES
    indexing.cpp memos.cpp
    pipeline.cpp
    read_ahead.cpp
    ring.cpp
  PUBLIC stoker_link)
