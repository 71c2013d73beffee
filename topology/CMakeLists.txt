find_package(Iconv REQUIRED)
meshccl_layer(topology SOURCES *.cpp import/*.cpp
              LINKS fmt::fmt tomlplusplus::tomlplusplus nlohmann_json::nlohmann_json Iconv::Iconv)
meshccl_layer(inventory SOURCES inventory/*.cpp LINKS meshccl_topology PkgConfig::hwloc)
meshccl_off_the_fast_path(meshccl_topology meshccl_inventory)
