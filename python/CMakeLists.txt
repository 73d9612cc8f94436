find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The stable ABI is taken where pip has asked for it, from Python 3.12 on.
nanobind_add_module(_native NB_SUPPRESS_WARNINGS NOMINSIZE STABLE_ABI
                    native/crew_bindings.cpp native/forked_worker.cpp native/module.cpp
                    native/row_list.cpp native/shared_stream.cpp)
target_link_libraries(_native PRIVATE stoker_client)
# Other extensions bring their own builds of fmt and JSON, which must not be mixed with ours.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
stoker_configure_target(_native)
install(TARGETS _native LIBRARY DESTINATION .)

# The same for every version of Python, given the package nanobind-backend. scripts/gpu-check packs it.
if(nanobind_VERSION VERSION_GREATER_EQUAL 3)
  get_target_property(native_sources _native SOURCES)
  nanobind_add_module(portable_native NB_SUPPRESS_WARNINGS NOMINSIZE BACKEND_MODULE nanobind_backend
                      ${native_sources})
  target_link_libraries(portable_native PRIVATE stoker_client)
  target_link_options(portable_native PRIVATE LINKER:--exclude-libs,ALL)
  stoker_configure_target(portable_native)
  set_target_properties(portable_native PROPERTIES
    EXPORT_COMPILE_COMMANDS OFF  # or the linter would read these sources twice
    OUTPUT_NAME _native EXCLUDE_FROM_ALL ON LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/portable)
endif()

# With this folder on PYTHONPATH, the package imports from the build tree as from a wheel.
set(package ${CMAKE_CURRENT_BINARY_DIR}/stoker)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package}/hosted)
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/stoker
     stoker/*.py stoker/*.pyi stoker/py.typed)
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/stoker/${source} ${package}/${source} SYMBOLIC)
endforeach()
