# The units name the daemon by its absolute path, which is known only on installing: --prefix may
# change it. systemd looks for a user's own units in share/, and for the system's in lib/.
install(CODE "
  set(bindir \"${CMAKE_INSTALL_BINDIR}\")
  set(sources \"${CMAKE_CURRENT_SOURCE_DIR}\")
  set(built \"${CMAKE_CURRENT_BINARY_DIR}\")
  include(\"${CMAKE_CURRENT_SOURCE_DIR}/install_units.cmake\")")
