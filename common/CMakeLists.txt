stoker_library(stoker_common
  SOURCES
    error.cpp
    text.cpp
    os/cpus.cpp
    os/process.cpp
    spec/dtype.cpp
    spec/json_reader.cpp
    spec/stream_spec.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE Boost::headers)
