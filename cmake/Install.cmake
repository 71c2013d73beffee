# `cmake --install`, with find_package(meshccl) and pkg-config, and `cpack` for a Debian package.
# The installed tree may be moved: every path in it is relative.

include(CMakePackageConfigHelpers)

install(TARGETS meshccl EXPORT meshccl INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS meshccl_cli)
install(DIRECTORY include/meshccl TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)

# Asked of C++ sources alone, so that a C project needs no C++ compiler.
target_compile_features(meshccl INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/meshccl)
install(EXPORT meshccl NAMESPACE meshccl:: FILE meshcclConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(meshcclConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/meshcclConfigVersion.cmake DESTINATION ${package_dir})

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/meshccl.pc.in meshccl.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/meshccl.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The meshccl project")
set(CPACK_PACKAGE_DESCRIPTION
    "The library and its headers, the meshccl command, and a drop-in and a plugin for NCCL.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
# CPack's own list would tell other packages that this one is their libnccl.so.2.
file(WRITE ${PROJECT_BINARY_DIR}/deb/shlibs
     "libmeshccl ${PROJECT_VERSION_MAJOR} meshccl (= ${PROJECT_VERSION})\n")
file(WRITE ${PROJECT_BINARY_DIR}/deb/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/deb/shlibs
                                       ${PROJECT_BINARY_DIR}/deb/triggers)
# dpkg-shlibdeps cannot see what is loaded with dlopen, or the programs that the lab runs.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libibverbs1, ibverbs-providers")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfabric1, iproute2, nftables")
include(CPack)
