stoker_library(stoker_hosted
  SOURCES
    arena.cpp
    python_crew.cpp
    write_tracker.cpp
  PUBLIC stoker_link)
