# The CUDA back end's own sources, linked to a stand-in for NVIDIA's libraries. Nothing here is
# installed, and tests/gpu/assemble.py is what puts it where a trainer would load it.
find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)
set(stand_in_folder ${PROJECT_BINARY_DIR}/stand-in)
get_target_property(nvidia_folders stoker_cuda INSTALL_RPATH)
set(cuda_sources ${PROJECT_SOURCE_DIR}/trainer/cuda)

stoker_library(stand_in
  SOURCES
    blas.cpp
    cells.cpp
    dnn.cpp
    dnn_convolution.cpp
    dnn_recurrence.cpp
    graphs.cpp
    grid.cpp
    memory.cpp
    numbers.cpp
    runtime.cpp
    settings.cpp
    streams.cpp
  PRIVATE Boost::context fmt::fmt)
target_include_directories(stand_in SYSTEM PRIVATE
                           $<TARGET_PROPERTY:stoker_cuda_calls,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_options(stand_in PRIVATE -O3)
if(NCCL_INCLUDE_DIR)
  target_sources(stand_in PRIVATE nccl.cpp)
endif()

add_library(stand_in_driver SHARED driver.cpp)
set_target_properties(stand_in_driver PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${stand_in_folder})

function(stand_in_module name)
  add_library(${name} MODULE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  stoker_configure_target(${name})
  target_compile_options(${name} PRIVATE -Wno-unknown-pragmas -fno-strict-aliasing
    "SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/device_language.hpp"
    "SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/settings.hpp")
  # Whole, so that each of its calls takes the place of the real cuDNN's.
  target_link_libraries(${name} PRIVATE
    -Wl,--whole-archive stand_in -Wl,--no-whole-archive stoker_cuda_calls)
  target_link_options(${name} PRIVATE LINKER:-Bsymbolic,-soname,libnccl.so.2)
  add_dependencies(${name} stand_in_driver)
  set_target_properties(${name} PROPERTIES
    INSTALL_RPATH "${nvidia_folders}"
    PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${stand_in_folder} EXPORT_COMPILE_COMMANDS OFF)
endfunction()

get_target_property(kernel_sources stoker_cuda SOURCES)
list(TRANSFORM kernel_sources PREPEND ${cuda_sources}/ OUTPUT_VARIABLE kernel_files)
stand_in_module(stand_in_cuda ${kernel_files})

# A second module tests the tests. Its copies of the sources have these faults, and
# STAND_IN_PLANTED switches one on.
function(plant name source right wrong)
  if(NOT source IN_LIST planted_sources)
    set(planted_sources ${planted_sources} ${source} PARENT_SCOPE)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${cuda_sources}/${source})
    file(READ ${cuda_sources}/${source} text_of_${source})
  endif()
  string(FIND "${text_of_${source}}" "${right}" place)
  if(place EQUAL -1)
    message(FATAL_ERROR "${source} no longer has `${right}`. Plant ${name} elsewhere.")
  endif()
  string(REPLACE "${right}" "(stand_in::is_planted(\"${name}\") ? ${wrong} : ${right})"
         text "${text_of_${source}}")
  set(text_of_${source} "${text}" PARENT_SCOPE)
endfunction()

plant(no_wait_for_a_batch cuda_uploader.cpp
      "cudaStreamWaitEvent(compute_, slot.arrived.get(), 0)" cudaSuccess)
plant(no_wait_for_a_free_slot cuda_uploader.cpp
      "cudaStreamWaitEvent(copying_.get(), slot.consumed.get(), 0)" cudaSuccess)
plant(no_wait_for_the_staging_buffer cuda_uploader.cpp
      "cudaEventSynchronize(slot.arrived.get())" cudaSuccess)
plant(no_wait_for_a_result cuda_context.cpp "cudaStreamSynchronize(stream())" cudaSuccess)
plant(no_wait_for_an_answer cuda_mailbox.cpp
      "cudaEventSynchronize(answer->answered.get())" cudaSuccess)
if(NCCL_INCLUDE_DIR)
  plant(no_wait_for_the_ranks nccl_collectives.cpp "follow(compute_, stream_.get())" "void()")
endif()
plant(wrong_leading_dimension cublas_product.cpp "as_int(product_.b.leading)" columns)
plant(wrong_gate_order cudnn_recurrence.cpp "cudnn_gate(shape_.cell, gate)" gate)
plant(no_barrier interpreter.cu "__syncthreads()" "void()")
plant(frozen_argument interpreted_task.cpp "arrays[i]" "stand_in::by_value(arrays[i])")

# It has all of the sources, so that it takes nothing from stoker_cuda_calls.
get_target_property(call_sources stoker_cuda_calls SOURCES)
set(planted_files "")
foreach(source IN LISTS call_sources kernel_sources)
  if(source IN_LIST planted_sources)
    file(GENERATE OUTPUT planted/${source} CONTENT "${text_of_${source}}")
    list(APPEND planted_files ${CMAKE_CURRENT_BINARY_DIR}/planted/${source})
  else()
    list(APPEND planted_files ${cuda_sources}/${source})
  endif()
endforeach()
stand_in_module(planted_cuda ${planted_files})
