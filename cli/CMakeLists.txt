stoker_program(stoker INSTALL
  SOURCES
    bench.cpp
    daemons.cpp
    inspect.cpp
    job_control.cpp
    main.cpp
    progress_bar.cpp
    repack.cpp
    status.cpp
    stream_arguments.cpp
    table.cpp
  PRIVATE stoker_client CLI11::CLI11)
