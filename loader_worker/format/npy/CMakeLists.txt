stoker_library(stoker_npy SOURCES file.cpp header.cpp literal.cpp PUBLIC stoker_array)
