stoker_library(stoker_control
  SOURCES
    conversation.cpp
    methods.cpp
    metrics.cpp
    registry.cpp
    server.cpp
  PUBLIC stoker_jobs stoker_streams)
