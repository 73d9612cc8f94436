stoker_library(stoker_check
  SOURCES
    device_check.cpp
  PUBLIC stoker_model stoker_cpu)
