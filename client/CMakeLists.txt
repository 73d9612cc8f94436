stoker_library(stoker_client
  SOURCES
    crew.cpp
    daemon_link.cpp
    inspection.cpp
    opening.cpp
    opening_pass.cpp
    pending_file.cpp
    pipeline.cpp
    read_ahead.cpp
    repack.cpp
    ring.cpp
    row_shuffler.cpp
    sample_choice.cpp
    statistics.cpp
    stream.cpp
    stream_state.cpp
  PUBLIC stoker_common)
