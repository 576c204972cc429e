set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON) # For libfusec-emulator.
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# LLVM's libraries name libz3 and others that fusec never calls.
set(FUSEC_LINK_OPTIONS LINKER:--as-needed LINKER:--gc-sections)

add_library(fusecOptions INTERFACE)
target_include_directories(fusecOptions INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(fusecOptions INTERFACE fmt::fmt)
# Constant folding and the reference interpreter must round each operation on its own.
target_compile_options(fusecOptions INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
# Clang reports that libstdc++ 12's own std::stable_sort calls a deprecated function.
target_compile_options(fusecOptions INTERFACE
  $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)
# GCC takes the unused payload of an empty std::optional for an uninitialized read (its bug 80635).
target_compile_options(fusecOptions INTERFACE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

# Finding uses after return would take a second stack for each of the emulator's threads.
if(FUSEC_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  target_compile_options(fusecOptions INTERFACE ${sanitizers} -gline-tables-only
    -fsanitize-address-use-after-return=never)
  target_compile_definitions(fusecOptions INTERFACE FUSEC_SANITIZE _GLIBCXX_ASSERTIONS)
  target_link_options(fusecOptions INTERFACE ${sanitizers})
endif()

# Parses once the given headers, which most of the target's sources include.
function(fusec_precompile target)
  if(FUSEC_PRECOMPILE_HEADERS)
    target_precompile_headers(${target} PRIVATE <algorithm> <cmath> <numeric> ${ARGN})
  endif()
endfunction()

# Makes the sources under lib/NAME the library fusecNAME, above the libraries in DEPENDS.
function(fusec_layer name)
  cmake_parse_arguments(ARG "" "" "DEPENDS;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/${name}/*.cpp
    ${PROJECT_SOURCE_DIR}/lib/${name}/*.c)
  list(TRANSFORM ARG_DEPENDS PREPEND fusec)
  add_library(fusec${name} STATIC ${sources})
  target_link_libraries(fusec${name} PUBLIC fusecOptions ${ARG_DEPENDS} PRIVATE ${ARG_PRIVATE})
endfunction()

# Makes the sources under tools/NAME the command NAME, above the given layer, and its man page.
function(fusec_tool name layer)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tools/${name}/*.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE fusec${layer} CLI11::CLI11)
  target_link_options(${name} PRIVATE ${FUSEC_LINK_OPTIONS}
    $<$<CONFIG:Release>:LINKER:--strip-all>)
  add_executable(fusec::${name} ALIAS ${name})
  add_custom_command(TARGET ${name} POST_BUILD VERBATIM
    COMMAND ${CMAKE_COMMAND} -DTOOL=$<TARGET_FILE:${name}> -DVERSION=${PROJECT_VERSION}
      -DOUTPUT=${PROJECT_BINARY_DIR}/${name}.1 -P ${PROJECT_SOURCE_DIR}/cmake/ManPage.cmake)
endfunction()
