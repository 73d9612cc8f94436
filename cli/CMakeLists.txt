pkg_check_modules(ncurses REQUIRED IMPORTED_TARGET ncursesw)
pkg_check_modules(png REQUIRED IMPORTED_TARGET libpng)

stoker_program(stoker INSTALL
  SOURCES
    bench.cpp
    completion.cpp
    daemons.cpp
    doctor.cpp
    inspect.cpp
    job_control.cpp
    main.cpp
    other_programs.cpp
    preview.cpp
    repack.cpp
    sample_drawing.cpp
    status.cpp
    stream_arguments.cpp
    table.cpp
    top.cpp
    top_view.cpp
    user_units.cpp
  PRIVATE stoker_client CLI11::CLI11 PkgConfig::ncurses PkgConfig::png)

# `stoker service install` writes the same units that CMake installs.
set(units ${PROJECT_SOURCE_DIR}/systemd)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             ${units}/stoker.service.in ${units}/stoker.socket ${units}/shared_settings.conf)
file(READ ${units}/stoker.service.in service_unit)
file(READ ${units}/stoker.socket socket_unit)
file(READ ${units}/shared_settings.conf shared_settings)
string(REPLACE "@shared_settings@" "${shared_settings}" service_unit "${service_unit}")
configure_file(unit_texts.hpp.in made/unit_texts.hpp @ONLY)
target_include_directories(stoker PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/made)

if(NOT SKBUILD)
  install(FILES bash_completion DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
          RENAME stoker)
endif()
