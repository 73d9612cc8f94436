# The CUDA back end: a module that the trainer loads on demand.
set(STOKER_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO (if it can be built), ON or OFF")
set_property(CACHE STOKER_CUDA PROPERTY STRINGS AUTO ON OFF)

function(stoker_without_cuda missing)
  if(STOKER_CUDA STREQUAL "AUTO")
    message(STATUS "Building without the CUDA back end: found no ${missing}")
  else()
    message(FATAL_ERROR "STOKER_CUDA is ${STOKER_CUDA}, but there is no ${missing}. "
                        "Install it, or configure with -DSTOKER_CUDA=OFF.")
  endif()
endfunction()

if(NOT STOKER_CUDA)
  return()
endif()

find_package(CUDAToolkit 11.5 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublas OR NOT TARGET CUDA::cudart_static)
  stoker_without_cuda("CUDA Toolkit (11.5 or later, with cuBLAS)")
  return()
endif()

find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  stoker_without_cuda("cuDNN")
  return()
endif()

# Later GPUs compile the newest one's PTX when the module loads.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  if(CUDAToolkit_VERSION VERSION_LESS 11.8)
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80)
  else()
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  endif()
endif()

# A toolkit is often installed with its nvcc off the PATH, or with a host compiler that it refuses.
if(NOT DEFINED CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  stoker_without_cuda("nvcc that works with this C++ compiler")
  return()
endif()
enable_language(CUDA)

add_library(stoker_cuda MODULE
  cuda/cuda_backend.cpp
  cuda/cuda_uploader.cpp
  cuda/cudnn_context.cpp
  cuda/cudnn_operations.cpp
  cuda/cudnn_recurrence.cpp
  cuda/launch.cu
  cuda/status.cpp)
stoker_configure_target(stoker_cuda)
target_include_directories(stoker_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
target_link_libraries(stoker_cuda
  PRIVATE stoker_common CUDA::cudart_static CUDA::cublas ${CUDNN_LIBRARY})
target_link_options(stoker_cuda PRIVATE LINKER:--no-undefined)
set_target_properties(stoker_cuda PROPERTIES
  CUDA_STANDARD 17
  PREFIX ""
  OUTPUT_NAME cuda
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${module_directory}
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS stoker_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_BINDIR}/${module_directory}
        COMPONENT cuda)
