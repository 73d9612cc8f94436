pkg_check_modules(ncurses REQUIRED IMPORTED_TARGET ncursesw)

stoker_program(stoker INSTALL
  SOURCES
    bench.cpp
    completion.cpp
    daemons.cpp
    inspect.cpp
    job_control.cpp
    main.cpp
    repack.cpp
    status.cpp
    stream_arguments.cpp
    table.cpp
    top.cpp
    top_view.cpp
  PRIVATE stoker_client CLI11::CLI11 PkgConfig::ncurses)

if(NOT SKBUILD)
  install(FILES bash_completion DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
          RENAME stoker)
endif()
