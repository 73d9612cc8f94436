pkg_check_modules(ncurses REQUIRED IMPORTED_TARGET ncursesw)
pkg_check_modules(png REQUIRED IMPORTED_TARGET libpng)

stoker_program(stoker INSTALL
  SOURCES
    bench.cpp
    completion.cpp
    daemons.cpp
    inspect.cpp
    job_control.cpp
    main.cpp
    preview.cpp
    repack.cpp
    sample_drawing.cpp
    status.cpp
    stream_arguments.cpp
    table.cpp
    top.cpp
    top_view.cpp
  PRIVATE stoker_client CLI11::CLI11 PkgConfig::ncurses PkgConfig::png)

if(NOT SKBUILD)
  install(FILES bash_completion DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
          RENAME stoker)
endif()
