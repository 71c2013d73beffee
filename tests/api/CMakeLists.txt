meshccl_suite(api GROUP quick LINKS meshccl_api nlohmann_json::nlohmann_json)
if(TARGET fake_cuda)
  # It is not linked, since a test loads it after the first calls have run.
  add_dependencies(test_api fake_cuda)
  target_compile_definitions(test_api PRIVATE FAKE_CUDA="$<TARGET_FILE:fake_cuda>")
endif()
meshccl_calls_cuda(test_api)
