// The attention ops that ONNX Runtime's optimizers and model builder write.
#include "Attention.h"

namespace fusec::onnx {
namespace {

/// A scale of 0 stands for the default.
void readScale(Site &node, Attention &attention) {
  if (const double scale = node.real("scale", 0); scale != 0)
    attention.scale = scale;
}

/// From a count of keys for each sequence, or from integers that are 0 for a hidden key.
Var visibleKeys(const Attention &attention, const Var &mask) {
  if (mask.rank() == 1) {
    mask.emitter().require(eq(mask.size(0), attention.query.size(0)),
                           "a mask of one axis must have one length for each sequence");
    return call("lt", {attention.keyPositions(), mask.along(0, 4)});
  }
  if (mask.rank() != 2 && mask.rank() != 3)
    fail({}, "a mask of {} axes is not supported", mask.rank());
  return call("gt", {mask.rank() == 2 ? mask.unsqueeze(1) : mask, 0}).unsqueeze(1);
}

/// What Attention and MultiHeadAttention do once they have their heads.
Var attendWithMasks(Site &node, Attention &attention, const Var &mask, const Var &bias,
                    const Expr &pastLength) {
  readScale(node, attention);
  // A padded key is not hidden, but gets this bias. That shows in a sequence of only padding.
  const double filter = node.real("mask_filter_value", -10000);
  if (mask) {
    const Var none = node.emit.full({}, 0, opmathType(attention.query.type()));
    attention.addBias(call("where", {visibleKeys(attention, mask), none, filter}));
  }
  if (bias)
    attention.addBias(bias);
  if (node.flag("unidirectional"))
    attention.keepCausal(pastLength);
  return joinHeads(attention.result());
}

Bindings projectAndAttend(Site &node) {
  node.expectDefault("do_rotary", 0);
  node.expectDefault("past_present_share_buffer", 0);
  node.ignore({"rotary_embedding_dim"});
  const Var packed = call("linear", {node[0], node[1].transpose(0, 1), node.optional(2)});
  const Integers listed = node.integers("qkv_hidden_sizes");
  const Shape widths = listed.size() == 3 ? Shape(listed.begin(), listed.end())
                                          : Shape(3, floorDiv(packed.size(2), 3));
  const Vars parts = callMany("split_with_sizes", {packed, widths, 2});
  const int64_t heads = node.integer("num_heads");
  const Var past = node.optional(4);
  Attention attention(splitHeads(parts[0], heads),
                      appended(past ? past.select(0, 0) : past, splitHeads(parts[1], heads)),
                      appended(past ? past.select(0, 1) : past, splitHeads(parts[2], heads)));
  return {
      attendWithMasks(node, attention, node.optional(3), node.optional(5), past ? past.size(3) : 0),
      node.wants(1) ? call("stack", {{attention.key, attention.value}}) : Var()};
}

/// The query, the key and the value, from whichever of its layouts the node has them in.
Vars separateHeads(Site &node) {
  const Var query = node[0], key = node.optional(1), bias = node.optional(3);
  const int64_t heads = node.integer("num_heads");
  Vars parts;
  if (query.rank() == 5)
    parts = callMany("unbind", {query.transpose(1, 2), 3});
  else if (key.rank() == 5)
    parts = {splitHeads(query, heads), key.select(3, 0).transpose(1, 2),
             key.select(3, 1).transpose(1, 2)};
  else if (key.rank() == 4)
    parts = {splitHeads(query, heads), key, node[2]};
  else
    parts = {splitHeads(query, heads), splitHeads(key, heads), splitHeads(node[2], heads)};
  if (parts.size() != 3)
    fail({}, "its query must pack three tensors");
  // Keys and values that come with their heads apart have their bias already.
  const size_t biased = !bias ? 0 : key && key.rank() == 4 ? 1 : 3;
  Expr start = 0;
  for (Var &part : std::span(parts).first(biased)) {
    const Expr width = heads * part.size(3);
    part = part + bias.narrow(0, start, width).reshape({heads, 1, part.size(3)});
    start = start + width;
  }
  return parts;
}

Bindings multiHeadAttention(Site &node) {
  const Vars parts = separateHeads(node);
  const Var pastKey = node.optional(6);
  Attention attention(parts[0], appended(pastKey, parts[1]), appended(node.optional(7), parts[2]));
  return {attendWithMasks(node, attention, node.optional(4), node.optional(5),
                          pastKey ? pastKey.size(2) : 0),
          attention.key, attention.value};
}

/// The cache, grown to `length` slots, with `x` at the [batch, position] that `slots` names.
Var stored(const Var &cache, const Var &x, const Var &slots, const Expr &length) {
  const Var past = cache ? cache : x.narrow(2, 0, 0);
  const Var grown = padAxes(past, {0, 0}, {max(length - past.size(2), 0), 0}, 0);
  return call("scatter",
              {grown, 2, call("expand", {slots.unsqueeze(1).unsqueeze(3), x.shape()}), x});
}

Vars groupedHeads(Site &node) {
  const Expr heads = node.integer("num_heads"), groups = node.integer("kv_num_heads");
  if (node.optional(1))
    return {splitHeads(node[0], heads), splitHeads(node[1], groups), splitHeads(node[2], groups)};
  return callMany("split_with_sizes",
                  {splitHeads(node[0], heads + 2 * groups), {heads, groups, groups}, 1});
}

Bindings groupQueryAttention(Site &node) {
  for (const char *name : {"qk_output", "sliding_window_cache"})
    node.expectDefault(name, 0);
  node.expectDefault("causal", 1);
  node.choice("k_quant_type", {"NONE"});
  node.choice("v_quant_type", {"NONE"});
  node.ignore({"kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"});
  if (node.integer("smooth_softmax", 0) == 1)
    fail({}, "smooth_softmax=1 is not supported");
  Vars parts = groupedHeads(node);
  const Expr count = parts[0].size(2), total = node.size(6);

  // A first prompt starts at slot 0, and may be padded at its end.
  const Var lengths = node[5].reshape({parts[0].size(0), 1}).to(DType::I64) + 1;
  const Var starts = (lengths - count) * ne(total, count);
  const Var slots = starts + node.emit.iota(count);
  const Var given = node.optional(9), cos = node.optional(7), sin = node.optional(8);
  const bool isInterleaved = node.flag("rotary_interleaved");
  if (node.flag("do_rotary")) {
    const Var positions = given ? given : slots;
    for (Var &part : std::span(parts).first(2))
      part = rotate(part, call("embedding", {cos, positions}), call("embedding", {sin, positions}),
                    isInterleaved);
  }

  Attention attention(parts[0], stored(node.optional(3), parts[1], slots, total),
                      stored(node.optional(4), parts[2], slots, total));
  readScale(node, attention);
  attention.softcap = node.real("softcap", 0);
  const Var offset = starts.along(0, 4);
  attention.keepCausal(offset);
  attention.keepWhere(call("lt", {attention.keyPositions(), lengths.along(0, 4)}));
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0)
    attention.keepWhere(call("lt", {attention.distances(offset), window}));
  if (const Var bias = node.optional(10))
    attention.addBias(padAxes(bias, {0}, {attention.key.size(2) - bias.size(-1)}, 0));
  return {joinHeads(attention.result()), attention.key, attention.value};
}

Var rotaryEmbedding(Site &node) {
  node.expectDefault("is_packed_batching", 0);
  node.ignore({"rotary_embedding_dim"}); // The tables' width says the same.
  if (node.real("scale", 1) != 1)
    fail({}, "a scale is not supported");
  const Var cos = node[2], sin = node[3];
  const bool isJoined = node[0].rank() == 3;
  const int64_t heads = node.integer("num_heads", 0);
  const Var x =
      !isJoined
          ? node[0]
          : splitHeads(node[0],
                       heads > 0 ? heads : floorDiv(node[0].size(2), max(2 * cos.size(1), 1)));
  // A single position is that of the first token.
  const Var positions =
      node[1].rank() < 2 ? (node.emit.iota(x.size(2)) + node[1].reshape({})).unsqueeze(0) : node[1];
  const Var y = rotate(x, call("embedding", {cos, positions}), call("embedding", {sin, positions}),
                       node.flag("interleaved"));
  return isJoined ? joinHeads(y) : y;
}

} // namespace

void addMicrosoftAttention(Records &ops) {
  ops.add("com.microsoft.Attention", projectAndAttend);
  ops.add("com.microsoft.MultiHeadAttention", multiHeadAttention);
  ops.add("com.microsoft.GroupQueryAttention", groupQueryAttention);
  ops.add("com.microsoft.RotaryEmbedding", rotaryEmbedding);
}

} // namespace fusec::onnx
