meshccl_suite(runtime GROUP quick LINKS meshccl_runtime)
