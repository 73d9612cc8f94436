stoker_library(stoker_any_format SOURCES any_format.cpp PUBLIC stoker_hdf5 PRIVATE stoker_npy)
