stoker_library(stoker_array
  SOURCES catalog.cpp element_type.cpp grid.cpp layout.cpp
  PUBLIC stoker_codec stoker_store stoker_values)
