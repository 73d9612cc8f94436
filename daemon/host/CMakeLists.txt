find_package(spdlog REQUIRED)

stoker_library(stoker_host
  SOURCES
    last_signal.cpp
    lifetime.cpp
    log.cpp
    systemd.cpp
  PUBLIC stoker_common
  PRIVATE ${STOKER_SPDLOG})
