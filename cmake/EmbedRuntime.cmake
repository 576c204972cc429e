# Writes OUTPUT, which defines runtimeFiles() of lib/Host/RuntimeSource.h as the text of FILES.
set(rows "")
foreach(file IN LISTS FILES)
  file(READ "${file}" text)
  cmake_path(GET file FILENAME name)
  string(APPEND rows "    {\"${name}\", R\"runtime(${text})runtime\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"Host/RuntimeSource.h\"

std::span<const fusec::host::RuntimeFile> fusec::host::runtimeFiles() {
  static constexpr RuntimeFile files[] = {
${rows}  };
  return files;
}
")
