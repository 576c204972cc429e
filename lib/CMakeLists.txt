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
fusec_layer(Transforms DEPENDS Ops)
fusec_layer(Fusion DEPENDS Graph)
fusec_layer(Kernel DEPENDS Graph)
fusec_layer(Schedule DEPENDS Fusion Kernel)
fusec_layer(CodeGen DEPENDS Kernel PRIVATE fusecLLVM Threads::Threads)
fusec_layer(Host DEPENDS Kernel PRIVATE nlohmann_json::nlohmann_json)
fusec_layer(Driver DEPENDS Frontend Transforms Schedule CodeGen Host PRIVATE CLI11::CLI11)
fusec_layer(Run DEPENDS Driver PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

target_compile_definitions(fusecDriver PRIVATE FUSEC_VERSION="${PROJECT_VERSION}")
