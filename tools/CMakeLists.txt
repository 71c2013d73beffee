# A folder holds one family of commands, and NAME_command.cpp in it is `meshccl NAME`.
add_executable(meshccl_cli main.cpp)
set_target_properties(meshccl_cli PROPERTIES OUTPUT_NAME meshccl)
target_compile_definitions(meshccl_cli PRIVATE MESHCCL_VERSION="${PROJECT_VERSION}")
target_compile_options(meshccl_cli PRIVATE -O0)
target_link_libraries(meshccl_cli PRIVATE CLI11::CLI11)

# meshccl_family(FOLDER target...). A command registers itself and nothing calls it, so the program
# takes the family's objects whole.
function(meshccl_family folder)
  meshccl_layer(${folder} SOURCES ${folder}/*.cpp LINKS ${ARGN})
  meshccl_off_the_fast_path(meshccl_${folder})
  target_link_libraries(meshccl_cli PRIVATE $<TARGET_OBJECTS:meshccl_${folder}> meshccl_${folder})
endfunction()

meshccl_family(report meshccl_algorithms)
meshccl_family(nccl fmt::fmt)
file(RELATIVE_PATH bin_to_nccl ${CMAKE_INSTALL_FULL_BINDIR}
     ${CMAKE_INSTALL_FULL_LIBDIR}/meshccl/nccl)
target_compile_definitions(meshccl_nccl PRIVATE MESHCCL_BIN_TO_NCCL="${bin_to_nccl}")
meshccl_family(launch meshccl_nccl meshccl_report meshccl_control nlohmann_json::nlohmann_json)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
target_compile_definitions(meshccl_launch PRIVATE MESHCCL_BIN_TO_LIB="${bin_to_lib}")
meshccl_family(lab meshccl_launch meshccl_algorithms)
meshccl_family(doctor meshccl_report meshccl_join)
meshccl_family(copy meshccl_report meshccl_api)
meshccl_family(top meshccl_report meshccl_os nlohmann_json::nlohmann_json)
meshccl_family(predict meshccl_report)
meshccl_family(cables meshccl_predict)
meshccl_family(compare meshccl_predict meshccl_launch)
meshccl_family(design meshccl_predict)
meshccl_family(measure meshccl_predict meshccl_bench)
