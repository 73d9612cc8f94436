stoker_library(stoker_graph
  SOURCES
    access.cpp
    fusion.cpp
    graph.cpp
    kernel_writer.cpp
    lowering.cpp
    memory_plan.cpp
    stores.cpp
  PUBLIC stoker_common)
