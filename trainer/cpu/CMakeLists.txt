stoker_library(stoker_cpu
  SOURCES
    compute_threads.cpp
    cpu_backend.cpp
    dnnl_calls.cpp
    dnnl_convolution.cpp
    dnnl_product.cpp
    gather_task.cpp
    map_task.cpp
    pooling_task.cpp
    tile_program.cpp
    vector_loops.cpp
    winograd.cpp
    winograd_tiles.cpp
  PUBLIC stoker_device
  PRIVATE ${DNNL_LIBRARY} OpenMP::OpenMP_CXX)
target_include_directories(stoker_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
# What lets the loops be vectorised. None of them changes a result.
set_source_files_properties(pooling_task.cpp vector_loops.cpp winograd_tiles.cpp PROPERTIES
  COMPILE_OPTIONS "-fno-math-errno;-fno-trapping-math;$<$<CXX_COMPILER_ID:GNU>:-funswitch-loops>")
