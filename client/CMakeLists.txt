stoker_library(stoker_client
  SOURCES crew.cpp daemon_link.cpp inspection.cpp read_ahead.cpp ring.cpp stream.cpp stream_state.cpp
  PUBLIC stoker_common)
