stoker_library(stoker_ops
  SOURCES
    convolution.cpp
    gather.cpp
    gradients.cpp
    map.cpp
    matmul.cpp
    normalize.cpp
    ranks.cpp
    recurrence.cpp
    reduce.cpp
    softmax.cpp
    views.cpp
  PUBLIC stoker_graph)
