stoker_library(stoker_streams
  SOURCES
    supervised_stream.cpp
    supervisor.cpp
    tuner.cpp
    worker_processes.cpp
  PUBLIC stoker_cores)
