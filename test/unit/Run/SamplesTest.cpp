// Every sample is right in every variant at awkward sizes, and fuses as it should at its hints.
#include "Catch.h"
#include "fusec/Driver/Compile.h"
#include "fusec/Run/Run.h"
#include "fusec/Run/Runner.h"
#include "fusec/Support/Files.h"

#include <algorithm>
#include <filesystem>
#include <set>

using namespace fusec;

namespace {

std::set<std::string> sampleNames() {
  std::set<std::string> names;
  for (const auto &entry : std::filesystem::directory_iterator(FUSEC_SOURCE_DIR "/samples"))
    if (entry.path().extension() == ".json")
      names.insert(entry.path().stem().string());
  return names;
}

SourceFile sample(const std::string &name) {
  return {name + ".json", readFile(FUSEC_SOURCE_DIR "/samples/" + name + ".json")};
}

using Renumbering = std::map<std::string, std::string>;

/// For the samples whose fixed sizes alone are too much to emulate.
const std::map<std::string, Renumbering> smallerNumbers{
    {"adamw", {{"768", "8"}, {"2304", "24"}, {"3072", "33"}}},
    {"batchnorm_relu", {{"256", "12"}}},
    {"batchnorm_relu_nhwc", {{"512", "64"}}},
    {"decode_rope_cache", {{"4096", "5"}}},
    {"decode_softmax", {{"128256", "20040"}}},
    {"embedding_layernorm", {{"250002", "11"}, {"512", "6"}}},
    {"greedy_argmax", {{"128256", "33000"}}},
    {"groupnorm_silu", {{"320", "64"}, {"128", "16"}}},
    {"groupnorm_silu_nhwc", {{"64", "16"}, {"640", "96"}}},
    {"image_normalize", {{"224", "28"}}},
    {"paged_rope_cache", {{"4096", "7"}}},
    {"relu_maxpool", {{"64", "3"}, {"112", "32"}}},
    {"upsample_add", {{"256", "3"}, {"64", "8"}, {"128", "16"}}},
    {"wide_softmax", {{"131072", "32768"}}},
};

std::string renumbered(const std::string &text, const Renumbering &numbers) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    size_t end = std::max(std::min(text.find_first_of(" ,[]\n", at), text.size()), at + 1);
    std::string word = text.substr(at, end - at);
    result += numbers.contains(word) ? numbers.at(word) : word;
    at = end;
  }
  return result;
}

/// `first` for the first symbol and `rest` for the others, as far as they allow.
SymbolValues sizesOf(const Interface &interface, int64_t first, int64_t rest) {
  SymbolValues sizes;
  for (const Symbol &symbol : interface.symbols)
    sizes.emplace(symbol.name, std::max(sizes.empty() ? first : rest, symbol.range.min));
  return sizes;
}

int64_t largestTensor(const Interface &interface, const SymbolValues &sizes) {
  int64_t largest = 0;
  for (const auto *tensors : {&interface.inputs, &interface.outputs})
    for (const Parameter &tensor : *tensors)
      largest = std::max(largest, evaluate(product(tensor.shape), sizes));
  return largest;
}

int launchesAtHints(const Module &module) {
  const Interface &interface = module.entries[0].interface;
  Invocation call;
  for (const Symbol &symbol : interface.symbols)
    call.symbols[symbol.name] = typicalValue(symbol);
  for (int i = 0; i < std::ssize(interface.inputs); ++i) {
    call.scalars[i] = {};
    if (interface.inputs[i].isHostScalar)
      call.symbols[interface.inputs[i].name] = 1;
  }
  const int multiprocessors = static_cast<int>(atHints(smCount()));
  return makeEmulator(module, {.multiprocessors = multiprocessors})->rehearse(call).launches;
}

} // namespace

TEST_CASE("Every sample is right in every variant at awkward sizes", "[samples]") {
  struct Sizes {
    int64_t first, rest;
    bool misalign = false;
  };
  for (const std::string &name : sampleNames()) {
    DYNAMIC_SECTION(name) {
      SourceFile source = sample(name);
      if (smallerNumbers.contains(name))
        source.text = renumbered(source.text, smallerNumbers.at(name));
      const Interface interface = compile(source, {}, Stage::Decomposed).decomposed[0].interface;
      std::set<std::pair<SymbolValues, bool>> done;
      for (auto [first, rest, misalign] :
           {Sizes{0, 0}, {1, 1}, {1, 3, true}, {3, 8}, {1023, 3}, {3, 1023}}) {
        RunOptions options{.allVariants = true, .misalign = misalign, .mostForcedThreads = 20000};
        const SymbolValues &sizes = options.inputs.sizes = sizesOf(interface, first, rest);
        if ((first > 1 && largestTensor(interface, sizes) > 140000) ||
            !done.emplace(sizes, misalign).second)
          continue;
        INFO("sizes " << first << " and " << rest << (misalign ? ", misaligned" : ""));
        if (first == 0 && name == "fp8_cast_transpose")
          CHECK_THROWS_AS(checkSymbols(interface, sizes), Error); // No elements have no maximum.
        else
          CHECK_NOTHROW(runGraph(source, options));
      }
    }
  }
}

TEST_CASE("At their hints the samples take one launch, or the few that they need", "[samples]") {
  // These combine partial results from all blocks, scatter into a copy or overwrite what they read.
  const std::map<std::string, int> several{{"batchnorm_relu", 3},      {"batchnorm_relu_nhwc", 3},
                                           {"fp8_cast_transpose", 2},  {"gelu_backward_bias", 2},
                                           {"groupnorm_silu_nhwc", 3}, {"l2_norm", 2},
                                           {"layernorm_backward", 2},  {"rmsnorm_backward", 2},
                                           {"scatter_messages", 2},    {"paged_rope_cache", 5}};
  for (const std::string &name : sampleNames()) {
    INFO(name);
    const int launches = launchesAtHints(compile(sample(name), {}, Stage::Plan).targets[0].module);
    CHECK(launches >= 1);
    CHECK(launches <= (several.contains(name) ? several.at(name) : 1));
  }
}
