# A current libhdf5 and c-blosc2, as HDF5::HDF5 and Blosc2::Blosc2. They are fetched once for all of a
# checkout's build folders, and go wherever the programs go.
set(STOKER_CONDA_CHANNEL conda-forge CACHE STRING "Where libhdf5 comes from: a name, URL or folder")

# From the programs' directory, in the build tree as when installed.
set(carried_directory ../lib/stoker)

function(stoker_run_or_explain)
  # Under pip, PYTHONPATH would hide the packages of any other environment.
  execute_process(COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH ${ARGN}
                  RESULT_VARIABLE status OUTPUT_VARIABLE said ERROR_VARIABLE said)
  if(NOT status EQUAL 0)
    message(NOTICE "${said}")
    message(FATAL_ERROR
      "Could not fetch libhdf5 and c-blosc2, which takes Python 3.10 with venv, PyPI and conda-forge. "
      "Name a mirror with -DSTOKER_CONDA_CHANNEL=URL, or build on the system's own libraries with "
      "-DSTOKER_SYSTEM_LIBRARIES=ON.")
  endif()
endfunction()

function(stoker_fetch_libraries result)
  set(script ${PROJECT_SOURCE_DIR}/cmake/fetch_libraries.py)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
  set(store ${PROJECT_SOURCE_DIR}/build/libraries)
  execute_process(COMMAND ${CMAKE_COMMAND} -E make_directory ${store} ERROR_QUIET)
  execute_process(COMMAND test -w ${store} RESULT_VARIABLE is_read_only)
  file(SHA256 ${script} recipe)
  string(SUBSTRING ${recipe} 0 8 recipe)
  set(name ${CMAKE_HOST_SYSTEM_PROCESSOR}-${recipe})
  if(is_read_only AND NOT EXISTS ${store}/${name})
    set(store ${PROJECT_BINARY_DIR}/libraries)
  endif()
  set(${result} ${store}/${name} PARENT_SCOPE)
  if(NOT EXISTS ${store}/${name})
    file(LOCK ${store} DIRECTORY GUARD FUNCTION)  # another build folder may be at it
  endif()
  if(EXISTS ${store}/${name})
    return()
  endif()

  message(NOTICE "Fetching libhdf5 and c-blosc2 into ${store}")
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  set(tools ${store}/tools)
  stoker_run_or_explain(${Python_EXECUTABLE} -m venv --clear ${tools})
  stoker_run_or_explain(${tools}/bin/python -m pip install py-rattler==0.30.0 patchelf==0.19.3.0)
  stoker_run_or_explain(${tools}/bin/python ${script} ${store}/${name}
                        --channel ${STOKER_CONDA_CHANNEL} --compiler ${CMAKE_C_COMPILER})
  file(REMOVE_RECURSE ${tools})
endfunction()

function(stoker_import_carried target package library)
  file(GLOB file RELATIVE ${fetched}/lib ${fetched}/lib/${library}.so.*)
  add_library(${target} SHARED IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION ${carried}/${file}
    INTERFACE_INCLUDE_DIRECTORIES ${fetched}/include/${package}
    # Unlike RUNPATH, RPATH comes before LD_LIBRARY_PATH, where a conda environment has its own.
    INTERFACE_LINK_OPTIONS LINKER:--disable-new-dtags)
endfunction()

stoker_fetch_libraries(fetched)
cmake_path(SET carried NORMALIZE ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${carried_directory})
file(COPY ${fetched}/lib/ DESTINATION ${carried})
install(DIRECTORY ${fetched}/lib/ DESTINATION ${CMAKE_INSTALL_BINDIR}/${carried_directory})
set(STOKER_PROGRAM_RPATH $ORIGIN/${carried_directory})
stoker_import_carried(HDF5::HDF5 hdf5 libhdf5)
stoker_import_carried(Blosc2::Blosc2 c-blosc2 libblosc2)
