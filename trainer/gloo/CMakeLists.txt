# The collectives between CPUs: a module that the trainer loads on demand.
find_path(GLOO_INCLUDE_DIR gloo/allreduce.h)
find_library(GLOO_LIBRARY gloo)
if(NOT GLOO_INCLUDE_DIR OR NOT GLOO_LIBRARY)
  message(STATUS "Building without ranks on CPUs: found no Gloo")
  return()
endif()

add_library(stoker_gloo MODULE gloo_collectives.cpp)
stoker_configure_target(stoker_gloo)
target_include_directories(stoker_gloo SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})
target_link_libraries(stoker_gloo PRIVATE stoker_device ${GLOO_LIBRARY})
target_link_options(stoker_gloo PRIVATE LINKER:--as-needed)
set_target_properties(stoker_gloo PROPERTIES
  PREFIX ""
  OUTPUT_NAME gloo
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${module_directory})
install(TARGETS stoker_gloo LIBRARY DESTINATION ${CMAKE_INSTALL_BINDIR}/${module_directory}
        COMPONENT gloo)
