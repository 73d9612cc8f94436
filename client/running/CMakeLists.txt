stoker_library(stoker_running
  SOURCES
    indexing.cpp memos.cpp
    pipeline.cpp
    read_ahead.cpp
    ring.cpp
    shared_cache.cpp
    shared_record.cpp
    warming.cpp
  PUBLIC stoker_link)
