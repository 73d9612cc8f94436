# `cpack` makes "stoker", and "stoker-cuda" if that module was built.
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Stoker maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Trains neural nets from HDF5 files far larger than memory")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

set(CPACK_COMPONENTS_ALL programs)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_NAME stoker)
set(CPACK_DEBIAN_PROGRAMS_DESCRIPTION "The commands, the daemon and its systemd units.")
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PROGRAMS_PACKAGE_CONTROL_EXTRA
    ${PROJECT_SOURCE_DIR}/cmake/debian/postinst ${PROJECT_SOURCE_DIR}/cmake/debian/prerm)

if(TARGET stoker_cuda)
  list(APPEND CPACK_COMPONENTS_ALL cuda)
  set(CPACK_DEBIAN_CUDA_PACKAGE_NAME stoker-cuda)
  # cuDNN and cuBLAS come from too many places to be named as packages.
  set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "stoker (= ${PROJECT_VERSION})")
  get_directory_property(cuda_major DIRECTORY trainer/cuda DEFINITION CUDAToolkit_VERSION_MAJOR)
  set(CPACK_DEBIAN_CUDA_DESCRIPTION
      "The GPU back end. It needs cuDNN, and the cuBLAS of CUDA ${cuda_major}; ranks need NCCL.")
endif()
include(CPack)
