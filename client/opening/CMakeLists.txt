stoker_library(stoker_opening
  SOURCES
    array_sets.cpp
    foreground.cpp
    inherited_rows.cpp
    inspection.cpp
    key_guess.cpp
    list_room.cpp
    opening.cpp
    opening_pass.cpp
    row_choice.cpp
    sample_choice.cpp
    sample_guess.cpp
    sample_weights.cpp
    statistics.cpp
    stream.cpp
    stream_state.cpp
  PUBLIC stoker_running)
