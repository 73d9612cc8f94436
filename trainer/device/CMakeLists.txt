stoker_library(stoker_device
  SOURCES
    composed_recurrence.cpp
    cuda_module.cpp
    modules.cpp
    pip_libraries.cpp
    program.cpp
    visible_gpus.cpp
    widened_task.cpp
  PUBLIC stoker_graph
  PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(stoker_device PRIVATE STOKER_MODULES="${module_directory}")
