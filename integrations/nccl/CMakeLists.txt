add_subdirectory(drop_in)
add_subdirectory(net)
