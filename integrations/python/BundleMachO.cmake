# Runs at install time, and does for macOS what BundleElf.cmake does for Linux.

set(package $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/meshccl)
file(MAKE_DIRECTORY ${package}/bin ${package}/lib ${package}/licenses)

# A wheel cannot hold links, so a library goes in once, under the name that the loader asks for.
file(GLOB own_libraries ${library_dir}/libmeshccl.?.dylib ${library_dir}/lib*.so)
file(GET_RUNTIME_DEPENDENCIES
     EXECUTABLES ${prefix}/bin/meshccl LIBRARIES ${own_libraries}
     PRE_EXCLUDE_REGEXES "^/usr/lib/" "^/System/" "libmeshccl"
     RESOLVED_DEPENDENCIES_VAR dependencies)

# Points the copy at the bundled libraries. A changed file must be signed again to be loaded.
function(bundle source folder)
  cmake_path(GET source FILENAME name)
  set(copy ${package}/${folder}/${name})
  file(COPY_FILE ${source} ${copy})
  file(CHMOD ${copy} PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE WORLD_READ WORLD_EXECUTE)
  set(changes -add_rpath @loader_path/../lib)
  foreach(library IN LISTS dependencies)
    cmake_path(GET library FILENAME needed)
    list(APPEND changes -change ${library} @rpath/${needed})
  endforeach()
  execute_process(COMMAND install_name_tool ${changes} ${copy} COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND codesign --force --sign - ${copy} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

bundle(${prefix}/bin/meshccl bin)
foreach(library IN LISTS own_libraries dependencies)
  bundle(${library} lib)
endforeach()

# Homebrew keeps a package's licence beside its lib folder.
foreach(library IN LISTS dependencies)
  cmake_path(GET library STEM name)
  cmake_path(GET library PARENT_PATH folder)
  file(GLOB licences ${folder}/../LICENSE* ${folder}/../COPYING*)
  if(licences)
    file(COPY ${licences} DESTINATION ${package}/licenses/${name})
  else()
    message(WARNING "Found no licence for ${name}; add it before you distribute this wheel.")
  endif()
endforeach()
