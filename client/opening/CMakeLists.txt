stoker_library(stoker_opening
  SOURCES
    inherited_rows.cpp
    inspection.cpp
    opening.cpp
    opening_pass.cpp
    sample_choice.cpp
    statistics.cpp
    stream.cpp
    stream_state.cpp
  PUBLIC stoker_running)
