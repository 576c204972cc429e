# fuzz-NAME is libFuzzer around the function fuzz_NAME. It steers by the coverage of these layers.
foreach(layer Support Expr Graph Ops Frontend Onnx Transforms Runtime)
  target_compile_options(fusec${layer} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()

add_library(fusecFuzzReaders OBJECT Readers.cpp)
target_link_libraries(fusecFuzzReaders PUBLIC fusecFrontend fusecOnnx fusecTransforms)
foreach(reader json text onnx tensors)
  add_executable(fuzz-${reader})
  target_link_libraries(fuzz-${reader} PRIVATE fusecFuzzReaders)
  target_link_options(fuzz-${reader} PRIVATE -fsanitize=fuzzer
    LINKER:--defsym=LLVMFuzzerTestOneInput=fuzz_${reader})
endforeach()

add_executable(fuzz-checkpoint Checkpoint.cpp)
target_link_libraries(fuzz-checkpoint PRIVATE fusecHost)
target_link_options(fuzz-checkpoint PRIVATE -fsanitize=fuzzer)
