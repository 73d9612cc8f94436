stoker_library(stoker_streams
  SOURCES
    forked_workers.cpp
    python_deadlines.cpp
    python_host.cpp
    supervised_stream.cpp
    supervisor.cpp
    tuner.cpp
    worker_processes.cpp
  PUBLIC stoker_cores)
