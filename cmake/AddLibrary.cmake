# fusec_add_library, for projects that find fusec or build it as a part of themselves.
cmake_policy(VERSION 3.22)

# Lists the folders in which the compiler looks for CUDA, less toolkits that are older than 12.1.
function(_fusec_cuda_roots result)
  set(roots ${FUSEC_CUDA_PATH})
  if(NOT roots)
    set(roots $ENV{CUDA_HOME} $ENV{CUDA_PATH})
    string(REPLACE : ";" folders "$ENV{PATH}")
    foreach(folder IN LISTS folders)
      if(EXISTS "${folder}/ptxas")
        file(REAL_PATH "${folder}/ptxas" ptxas)
        cmake_path(SET root NORMALIZE "${ptxas}/../..")
        list(APPEND roots "${root}")
      endif()
    endforeach()
    get_property(prefix GLOBAL PROPERTY FUSEC_PREFIX)
    list(APPEND roots /usr/local/cuda /opt/cuda "${prefix}/cuda")
  endif()
  foreach(root IN LISTS roots)
    if(EXISTS "${root}/include/cuda.h")
      file(STRINGS "${root}/include/cuda.h" line REGEX "^#define CUDA_VERSION ")
      if(line MATCHES "([0-9]+)" AND CMAKE_MATCH_1 LESS 12010)
        list(REMOVE_ITEM roots "${root}")
      endif()
    endif()
  endforeach()
  set(${result} ${roots} PARENT_SCOPE)
endfunction()

# Makes the target fusec::cuda: cuda.h and the driver library.
function(_fusec_find_cuda)
  if(TARGET fusec::cuda)
    return()
  endif()
  _fusec_cuda_roots(roots)
  find_path(FUSEC_CUDA_INCLUDE_DIR cuda.h HINTS ${roots}
    PATH_SUFFIXES include nvidia/cu13/include nvidia/cuda_runtime/include)
  if(NOT FUSEC_CUDA_INCLUDE_DIR)
    message(FATAL_ERROR "fusec's stubs need cuda.h. Install CUDA 12.1 or later, or run "
      "`pip install --target DIR nvidia-cuda-nvcc nvidia-cuda-runtime` and set FUSEC_CUDA_PATH to DIR.")
  endif()
  find_library(FUSEC_CUDA_DRIVER NAMES cuda libcuda.so.1 PATHS ${roots}
    PATH_SUFFIXES lib64/stubs lib/stubs)

  add_library(fusec::cuda INTERFACE IMPORTED GLOBAL)
  target_include_directories(fusec::cuda INTERFACE "${FUSEC_CUDA_INCLUDE_DIR}")
  if(FUSEC_CUDA_DRIVER)
    target_link_libraries(fusec::cuda INTERFACE "${FUSEC_CUDA_DRIVER}")
  else()
    message(WARNING "The CUDA driver library was not found, so programs that call fusec's stubs "
      "will not link. Install the driver or the CUDA toolkit, or set FUSEC_CUDA_DRIVER.")
  endif()

  # Whether a stub calls cuBLASLt is not known until it is compiled, so the linker decides.
  find_library(FUSEC_CUBLASLT NAMES cublasLt libcublasLt.so.13 libcublasLt.so.12 HINTS ${roots}
    PATH_SUFFIXES lib64 lib nvidia/cu13/lib)
  if(FUSEC_CUBLASLT)
    target_link_libraries(fusec::cuda INTERFACE
      -Wl,--push-state,--as-needed "${FUSEC_CUBLASLT}" -Wl,--pop-state)
  endif()
endfunction()

# fusec_add_library(name [STATIC | SHARED | OBJECT] GRAPHS file... [ARCHS sm_90...] [OPTIONS flag...])
function(fusec_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "" "GRAPHS;ARCHS;OPTIONS")
  if(NOT ARG_GRAPHS OR NOT "${ARG_UNPARSED_ARGUMENTS}" MATCHES "^(STATIC|SHARED|OBJECT)?$")
    message(FATAL_ERROR "usage: fusec_add_library(name [STATIC | SHARED | OBJECT] GRAPHS file... "
      "[ARCHS sm_90...] [OPTIONS flag...])")
  endif()
  _fusec_find_cuda()

  set(flags ${ARG_OPTIONS})
  if(ARG_ARCHS)
    # A list that was passed in quotes is one item, until it is expanded.
    string(JOIN , archs ${ARG_ARCHS})
    string(REPLACE ";" , archs "${archs}")
    list(PREPEND flags "--arch=${archs}")
  endif()
  if(FUSEC_CUDA_PATH)
    list(PREPEND flags --cuda-path "${FUSEC_CUDA_PATH}")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.fusec")
  file(MAKE_DIRECTORY "${folder}")
  set(stubs "")
  foreach(graph IN LISTS ARG_GRAPHS)
    cmake_path(ABSOLUTE_PATH graph NORMALIZE)
    cmake_path(GET graph STEM LAST_ONLY stem)
    set(base "${folder}/${stem}")
    if("${base}.c" IN_LIST stubs)
      message(FATAL_ERROR "Two graphs of ${name} would both have the header ${stem}.h")
    endif()
    set(kinds c,h,manifest)
    set(weights "")
    if(graph MATCHES "\\.[oO][nN][nN][xX]$")
      set(kinds ${kinds},weights)
      set(weights "${base}.safetensors")
    endif()
    # fusec replaces a file that -o names, whoever wrote it. So -o names none of the outputs.
    add_custom_command(OUTPUT "${base}.c" "${base}.h" "${base}.manifest.json" ${weights}
      COMMAND fusec::fusec "${graph}" -o "${base}.cubin" --emit ${kinds} -MD ${flags}
      DEPENDS "${graph}" fusec::fusec
      DEPFILE "${base}.d"
      COMMENT "Compiling the graph ${stem}"
      VERBATIM COMMAND_EXPAND_LISTS)
    list(APPEND stubs "${base}.c")
  endforeach()

  add_library(${name} ${ARG_UNPARSED_ARGUMENTS} ${stubs})
  if(NOT CMAKE_C_COMPILER_LOADED)
    set_source_files_properties(${stubs} PROPERTIES LANGUAGE CXX)
  endif()
  # Each stub has private names that the others have too, so no unity build may join them.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF)
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  target_link_libraries(${name} PUBLIC "$<BUILD_INTERFACE:fusec::cuda>")
endfunction()
