foreach(folder host cores streams jobs control)
  add_subdirectory(${folder})
endforeach()

stoker_program(stokerd INSTALL SOURCES main.cpp PRIVATE stoker_control CLI11::CLI11)
