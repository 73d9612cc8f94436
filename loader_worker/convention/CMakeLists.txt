stoker_library(stoker_convention
  SOURCES
    anndata.cpp
    cf.cpp
    classes.cpp
    interpret.cpp
    labels.cpp
    matlab.cpp
    netcdf.cpp
    pandas.cpp
    pickled_list.cpp
    sparse_view.cpp
    times.cpp
    views.cpp
  PUBLIC stoker_array)
