meshccl_suite(advice GROUP quick LINKS meshccl_compare meshccl_design)
