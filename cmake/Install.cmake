# The installed tree and its packages. No path in them is absolute, so the tree can be moved.
include(CMakePackageConfigHelpers)

set(package_folder lib/cmake/fusec)
set(version_file ${PROJECT_BINARY_DIR}/fusecConfigVersion.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY SameMinorVersion ARCH_INDEPENDENT)

install(TARGETS fusec fusec-run EXPORT fusecTargets RUNTIME DESTINATION bin)
install(EXPORT fusecTargets NAMESPACE fusec:: DESTINATION ${package_folder})
install(FILES cmake/fusecConfig.cmake cmake/AddLibrary.cmake ${version_file}
  DESTINATION ${package_folder})
install(FILES ${PROJECT_BINARY_DIR}/fusec.1 ${PROJECT_BINARY_DIR}/fusec-run.1
  DESTINATION share/man/man1)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/fusec)
install(DIRECTORY docs samples DESTINATION share/doc/fusec REGEX "/(build|target)$" EXCLUDE)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_FILE_NAME fusec-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The fusec developers")
set(CPACK_PACKAGE_DESCRIPTION
  "fusec compiles a graph of PyTorch's tensor ops into fused kernels for NVIDIA GPUs,
and a C function that launches them.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "cuda-toolkit | nvidia-cuda-toolkit")
if(PROJECT_IS_TOP_LEVEL)
  include(CPack)
endif()
