stoker_library(stoker_link
  SOURCES
    crew.cpp
    daemon_connection.cpp
    daemon_link.cpp
    joint_segment.cpp
    outlet.cpp
    progress_display.cpp
    sharing.cpp
    unforked_descriptor.cpp
    unforked_memory.cpp
  PUBLIC stoker_common)
