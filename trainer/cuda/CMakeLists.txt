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

# pip installs cuDNN and cuBLAS with PyTorch or JAX, and can install nvcc. Python names the user's
# own packages even while pip hides them from a build.
set(pip_folders "")
foreach(python IN ITEMS ${Python_EXECUTABLE} python3)
  execute_process(
    COMMAND ${python} -c "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep=';', end='')"
    OUTPUT_VARIABLE package_folders ERROR_QUIET)
  foreach(packages IN LISTS package_folders)
    file(GLOB found LIST_DIRECTORIES ON ${packages}/nvidia/*)
    list(APPEND pip_folders ${found})
  endforeach()
endforeach()
# It leaves out the links that have no version.
list(APPEND CMAKE_FIND_LIBRARY_SUFFIXES .so.13 .so.9)

find_package(CUDAToolkit 11.7 QUIET)
if(NOT CUDAToolkit_NVCC_EXECUTABLE)
  find_program(CUDAToolkit_NVCC_EXECUTABLE nvcc PATHS ${pip_folders} PATH_SUFFIXES bin)
  find_package(CUDAToolkit 11.7 QUIET)
endif()
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublas OR NOT TARGET CUDA::cudart_static)
  stoker_without_cuda("CUDA Toolkit (11.7 or later, with cuBLAS)")
  return()
endif()

find_path(CUDNN_INCLUDE_DIR cudnn.h
          HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS ${pip_folders} PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY cudnn NAMES_PER_DIR
             HINTS ${CUDNN_INCLUDE_DIR}/../lib ${CUDAToolkit_LIBRARY_DIR})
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
set(ENV{CUDAFLAGS} "$ENV{CUDAFLAGS} -L\"${CUDAToolkit_LIBRARY_DIR}\"")  # pip's nvcc 13.0 seeks lib64
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  stoker_without_cuda("nvcc that works with this C++ compiler")
  return()
endif()
enable_language(CUDA)

# CMake would leave these off the module's path if they lie in the checkout, as build/venv does.
cmake_path(GET CUDNN_LIBRARY PARENT_PATH nvidia_folders)
list(APPEND nvidia_folders ${CUDAToolkit_LIBRARY_DIR})

# All of the module but its kernels.
stoker_library(stoker_cuda_calls
  SOURCES
    cublas_product.cpp
    cuda_backend.cpp
    cuda_context.cpp
    cuda_graph.cpp
    cuda_mailbox.cpp
    cuda_uploader.cpp
    cudnn_convolution.cpp
    cudnn_recurrence.cpp
    gather_task.cpp
    interpreted_task.cpp
    map_orders.cpp
    nccl_collectives.cpp
    pooling_task.cpp
    status.cpp
  PUBLIC stoker_device ${CUDNN_LIBRARY})
target_include_directories(stoker_cuda_calls SYSTEM
                           PUBLIC ${CUDNN_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
# Only its header: the library is loaded by a job that has ranks.
find_path(NCCL_INCLUDE_DIR nccl.h
          HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS ${pip_folders} PATH_SUFFIXES include)
if(NCCL_INCLUDE_DIR)
  target_include_directories(stoker_cuda_calls SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
else()
  message(STATUS "Building without ranks on GPUs: found no NCCL")
endif()
target_link_options(stoker_cuda_calls
                    INTERFACE LINKER:--no-undefined,--undefined=stoker_cuda_open)

add_library(stoker_cuda MODULE interpreter.cu launch.cu)
stoker_configure_target(stoker_cuda)
target_link_libraries(stoker_cuda PRIVATE stoker_cuda_calls CUDA::cudart_static CUDA::cublas)
set_target_properties(stoker_cuda PROPERTIES
  CUDA_STANDARD 17
  PREFIX ""
  OUTPUT_NAME cuda
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${module_directory}
  INSTALL_RPATH "${nvidia_folders}")
install(TARGETS stoker_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_BINDIR}/${module_directory}
        COMPONENT cuda)
