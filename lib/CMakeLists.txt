# Only the layers that list fusecLLVM see LLVM's headers.
add_library(fusecLLVM INTERFACE)
target_include_directories(fusecLLVM SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
llvm_map_components_to_libnames(llvm_libraries core irreader linker passes NVPTX orcjit native)
target_link_libraries(fusecLLVM INTERFACE ${llvm_libraries})

# Each layer depends only on layers above it.
fusec_layer(Support PRIVATE nlohmann_json::nlohmann_json)
fusec_layer(Expr DEPENDS Support)
fusec_layer(Graph DEPENDS Expr)
fusec_layer(Ops DEPENDS Graph)
fusec_layer(Frontend DEPENDS Graph PRIVATE nlohmann_json::nlohmann_json)
fusec_layer(Onnx DEPENDS Ops PRIVATE nlohmann_json::nlohmann_json)
fusec_layer(Transforms DEPENDS Ops)
fusec_layer(Fusion DEPENDS Graph)
fusec_layer(Kernel DEPENDS Graph)
fusec_layer(Schedule DEPENDS Fusion Kernel)
fusec_layer(CodeGen DEPENDS Kernel PRIVATE fusecLLVM Threads::Threads ${CMAKE_DL_LIBS})
fusec_layer(Runtime PRIVATE ${CMAKE_DL_LIBS})
fusec_layer(Host DEPENDS Kernel Runtime PRIVATE nlohmann_json::nlohmann_json)
fusec_layer(Driver DEPENDS Frontend Onnx Transforms Schedule CodeGen Host
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
fusec_layer(Run DEPENDS Driver PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# The runtime is built for fusec-run, and its text goes into each stub.
set(runtime_headers ${PROJECT_SOURCE_DIR}/include/fusec/Runtime)
file(GLOB runtime_files CONFIGURE_DEPENDS Runtime/*.[ch] ${runtime_headers}/*.h)
add_custom_command(OUTPUT RuntimeSource.cpp VERBATIM
  COMMAND ${CMAKE_COMMAND} "-DFILES=${runtime_files}" -DOUTPUT=RuntimeSource.cpp
    -P ${PROJECT_SOURCE_DIR}/cmake/EmbedRuntime.cmake
  DEPENDS ${runtime_files} ${PROJECT_SOURCE_DIR}/cmake/EmbedRuntime.cmake)
target_sources(fusecHost PRIVATE RuntimeSource.cpp)
target_include_directories(fusecHost PRIVATE .)
target_include_directories(fusecRuntime PRIVATE ${runtime_headers}/Dynamic)
target_compile_definitions(fusecRuntime PRIVATE _GNU_SOURCE RT_WITHOUT_NCCL)

target_include_directories(fusecOnnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
target_compile_definitions(fusecDriver PRIVATE FUSEC_VERSION="${PROJECT_VERSION}")

fusec_precompile(fusecSupport <fusec/Support/Error.h> <fusec/Support/ScalarOp.h>)
fusec_precompile(fusecExpr <fusec/Expr/Expr.h>)
fusec_precompile(fusecOps <fusec/Ops/OpTable.h>)
fusec_precompile(fusecFrontend <fusec/Graph/OpGraph.h>)
fusec_precompile(fusecOnnx <fusec/Ops/Trace.h> <set>)
fusec_precompile(fusecTransforms <fusec/Graph/Graph.h>)
fusec_precompile(fusecFusion <fusec/Fusion/Nest.h>)
fusec_precompile(fusecKernel <fusec/Kernel/Plan.h>)
fusec_precompile(fusecSchedule <fusec/Fusion/Nest.h> <fusec/Kernel/Plan.h>)
fusec_precompile(fusecCodeGen CodeGen/Machine.h)
fusec_precompile(fusecHost <fusec/Kernel/Plan.h>)
fusec_precompile(fusecDriver <filesystem> <fusec/Kernel/Plan.h>)
fusec_precompile(fusecRun <filesystem> <fusec/Kernel/Plan.h>)
