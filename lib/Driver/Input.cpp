// Tells what kind of file the command was given, and imports it if it is an ONNX model.
#include "fusec/Driver/Input.h"

#include "Paths.h"
#include "fusec/Driver/Tool.h"
#include "fusec/Frontend/Frontend.h"

namespace fusec {
namespace {

/// For the other files in which people keep models; null for anything else.
const char *wayIn(std::string_view path, std::string_view bytes) {
  const bool isZip = bytes.starts_with("PK\3\4");
  if (isZip && hasExtension(path, ".pt2"))
    return "a saved torch.export program; write its graph with "
           "`fusec.export(\"model.pt2\", path=\"model.json\")` in Python, and compile that";
  const bool isPickle = bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5;
  if (isZip || isPickle)
    return "a pickle or a zip archive, as PyTorch's checkpoints are; load the model in Python, "
           "write its graph with fusec.export or torch.onnx.export, and compile that";
  if (bytes.starts_with("GGUF") && bytes.substr(0, 8).find('\0') != std::string_view::npos)
    return "a GGUF file, which has weights but no graph; export the model's Hugging Face "
           "checkpoint with `python -m fusec.huggingface`, and compile that";
  return nullptr;
}

/// A model starts with the tag of its field `ir_version`, as no graph can.
bool isOnnx(std::string_view path, std::string_view bytes) {
  return hasExtension(path, ".onnx") || bytes.starts_with('\x08');
}

} // namespace

InputFile::InputFile(const std::string &path, const CompileFlags &flags) {
  source.name = path == standardStream ? std::string(standardInputName) : path;
  // A stream may never end, so it is read only up to a graph's limit.
  const bool isMapped = !isStream(path);
  if (!isMapped)
    piped = readFile(path, maxGraphBytes);
  const std::string_view bytes = isMapped ? file.emplace(path).contents() : piped;
  if (const char *advice = wayIn(path, bytes))
    fail({}, "'{}' is {}", source.name, advice);
  if (bytes.starts_with("version https://git-lfs"))
    fail({}, "'{}' is only a pointer to a file in Git LFS; fetch it with `git lfs pull`",
         source.name);

  if (!isOnnx(path, bytes)) {
    if (!flags.symbols.empty())
      throw UsageError("--symbol is for ONNX models; a graph declares its own symbols");
    source.text = isMapped ? readFile(path, maxGraphBytes) : std::move(piped);
    return;
  }
  try {
    OnnxOptions options{flags.fixedSymbols, flags.symbols};
    if (isMapped)
      options.path = path;
    model = importOnnx(bytes, options);
  } catch (const Error &error) {
    fail({}, "cannot import '{}': {}", source.name, error.what());
  }
  source.text = toText(model->graph);
}

} // namespace fusec
