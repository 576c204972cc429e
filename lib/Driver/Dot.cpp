// Draws a graph and its fusion for Graphviz.
#include "Dot.h"

#include <fmt/ranges.h>

namespace fusec {
namespace {

/// Graphviz gives backslashes and `&name;` a meaning inside a label.
std::string label(std::string_view text) {
  std::string escaped;
  for (char c : text) {
    if (c == '"' || c == '\\')
      escaped += '\\';
    if (c == '&')
      escaped += "&amp;";
    else
      escaped += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return fmt::format("label=\"{}\"", escaped);
}

std::string titleOf(const OpNode &node) {
  std::vector<std::string_view> results;
  for (const std::optional<Word> &result : node.results)
    if (result)
      results.push_back(result->text);
  return results.empty() ? node.op.text
                         : fmt::format("{} = {}", fmt::join(results, ", "), node.op.text);
}

std::string titleOf(const Parameter &parameter) {
  return fmt::format("{}: {}{}", parameter.name, toString(parameter.type),
                     parameter.isHostScalar ? "" : toString(parameter.shape));
}

void collectNames(const Argument &argument, std::set<std::string_view> &names) {
  if (const auto *name = std::get_if<std::string>(&argument.value))
    names.insert(*name);
  else if (const auto *items = std::get_if<Argument::List>(&argument.value))
    for (const Argument &item : *items)
      collectNames(item, names);
}

std::set<std::string_view> namesUsedBy(const OpNode &node) {
  std::set<std::string_view> names;
  for (const Argument &argument : node.args)
    collectNames(argument, names);
  for (const KeywordArgument &keyword : node.kwargs)
    collectNames(keyword.value, names);
  return names;
}

class DotWriter {
public:
  DotWriter(const OpGraph &graph, const NestProgram &program)
      : graph(graph), program(program), boxesOf(graph.nodes.size()) {}

  std::string write() {
    text = "digraph {\n  node [shape=box, style=rounded];\n";
    drawInputs();
    drawBoxes();
    for (size_t node = 0; node < graph.nodes.size(); ++node)
      connect(node);
    drawOutputs();
    return text + "}\n";
  }

private:
  static constexpr size_t outside = SIZE_MAX;

  static std::string vertex(size_t node, size_t box) {
    return box == outside ? fmt::format("op{}", node) : fmt::format("op{}_{}", node, box);
  }

  void drawOp(size_t node, size_t box) {
    boxesOf[node].insert(box);
    text += fmt::format("  {}{} [{}];\n", box == outside ? "" : "  ", vertex(node, box),
                        label(titleOf(graph.nodes[node])));
  }

  void drawParameter(const std::string &vertex, const Parameter &parameter) {
    text += fmt::format("  {} [{}, shape=plaintext];\n", vertex, label(titleOf(parameter)));
  }

  void drawInputs() {
    for (const Parameter &input : program.interface.inputs) {
      std::string name = fmt::format("input{}", inputVertices.size());
      drawParameter(name, input);
      inputVertices[input.name] = name;
    }
  }

  void drawBoxes() {
    std::map<std::pair<int, int>, size_t> nodeAt;
    for (size_t node = 0; node < graph.nodes.size(); ++node)
      nodeAt[{graph.nodes[node].op.loc.line, graph.nodes[node].op.loc.column}] = node;
    const std::vector<std::set<int>> origins = originsOfNests(program);
    for (size_t box = 0; box < program.nests.size(); ++box) {
      text += fmt::format("  subgraph cluster{0} {{\n    label=\"nest {0}\";\n", box);
      for (int origin : origins[box]) {
        SourceLoc loc = program.origins[origin].loc;
        if (auto found = nodeAt.find({loc.line, loc.column}); found != nodeAt.end())
          drawOp(found->second, box);
      }
      text += "  }\n";
    }
  }

  /// An edge comes from the value's copy in the same box if there is one, else from its last.
  void drawEdge(std::string_view value, size_t box, const std::string &to) {
    if (auto input = inputVertices.find(value); input != inputVertices.end()) {
      text += fmt::format("  {} -> {};\n", input->second, to);
    } else if (auto maker = makers.find(value); maker != makers.end()) {
      const std::set<size_t> &boxes = boxesOf[maker->second];
      text += fmt::format("  {} -> {};\n",
                          vertex(maker->second, boxes.contains(box) ? box : *boxes.rbegin()), to);
    }
  }

  void connect(size_t node) {
    if (boxesOf[node].empty())
      drawOp(node, outside);
    for (std::string_view value : namesUsedBy(graph.nodes[node]))
      for (size_t box : boxesOf[node])
        drawEdge(value, box, vertex(node, box));
    for (const std::optional<Word> &result : graph.nodes[node].results)
      if (result)
        makers[result->text] = node;
  }

  void drawOutputs() {
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      std::string name = fmt::format("output{}", i);
      drawParameter(name, program.interface.outputs[i]);
      drawEdge(graph.outputs[i].value.text, outside, name);
    }
  }

  const OpGraph &graph;
  const NestProgram &program;
  std::vector<std::set<size_t>> boxesOf; ///< For each node, the nests in which it is drawn.
  std::map<std::string_view, std::string> inputVertices;
  std::map<std::string_view, size_t> makers;
  std::string text;
};

} // namespace

std::string toDot(const OpGraph &graph, const NestProgram &program) {
  return DotWriter(graph, program).write();
}

} // namespace fusec
