// Attention and rotary embeddings, and ONNX's own ops for them.
#include "Attention.h"

namespace fusec::onnx {

Attention::Attention(const Var &query, const Var &key, const Var &value)
    : query(query), key(key), value(value) {
  if (query.rank() != 4 || key.rank() != 4 || value.rank() != 4)
    fail({}, "its query, key and value must have four axes, with the heads apart");
}

void Attention::addBias(const Var &term) { bias = bias ? bias + term : term; }

void Attention::keepWhere(const Var &condition) {
  isVisible = isVisible ? call("logical_and", {isVisible, condition}) : condition;
}

Var Attention::keyPositions() const { return key.emitter().iota(key.size(2)); }

Var Attention::distances(const Operand &offset) const {
  return query.emitter().iota(query.size(2)).unsqueeze(1) + offset - keyPositions();
}

void Attention::keepCausal(const Operand &offset) {
  if (offset.as<Expr>() && *offset.as<Expr>() == 0)
    isCausal = true;
  else
    keepWhere(
        call("le", {keyPositions(), query.emitter().iota(query.size(2)).unsqueeze(1) + offset}));
}

Var Attention::forEachQueryHead(const Var &shared) const {
  if (shared.size(1) == query.size(1))
    return shared;
  return call("repeat_interleave", {shared, floorDiv(query.size(1), max(shared.size(1), 1)), 1});
}

Var Attention::scores(Step last) const {
  const DType wide = opmathType(query.type());
  Var x = call("matmul", {query, forEachQueryHead(key).transpose(2, 3)}).to(wide);
  x = scale ? x * *scale : x / call("sqrt", {x.emitter().full({}, query.size(3), wide)});
  if (last >= Step::Capped && softcap > 0)
    x = call("tanh", {x / softcap}) * softcap;
  if (last >= Step::Masked && bias)
    x = x + bias.to(wide);
  if (last >= Step::Masked && isVisible)
    x = call("where", {isVisible, x, -infinity});
  if (last >= Step::Masked && isCausal)
    x = call("where", {call("ge", {distances(0), 0}), x, -infinity});
  if (last == Step::Weights) {
    const Var seesNothing = call("eq", {call("amax", {x, -1, true}), -infinity});
    x = call("where", {seesNothing, 0, call("softmax", {x, -1})});
  }
  return x.to(query.type());
}

Var Attention::result() const {
  if (softcap > 0)
    return call("matmul", {scores(Step::Weights), forEachQueryHead(value).to(query.type())});
  const Var mask = bias && isVisible ? call("where", {isVisible, bias, -infinity})
                   : bias            ? bias
                                     : isVisible;
  return call("scaled_dot_product_attention", {query, key, value.to(query.type()), mask},
              {{"is_causal", isCausal},
               {"scale", scale ? Operand(*scale) : Operand()},
               {"enable_gqa", query.size(1) != key.size(1)}});
}

Var splitHeads(const Var &x, const Expr &heads) {
  if (!always(gt(heads, 0)))
    fail({}, "its count of heads must be positive");
  return x.reshape({x.size(0), x.size(1), heads, floorDiv(x.size(2), heads)}).transpose(1, 2);
}

Var joinHeads(const Var &x) { return call("flatten", {x.transpose(1, 2), 2}); }

Var appended(const Var &past, const Var &x) { return past ? call("cat", {{past, x}, 2}) : x; }

Var rotate(const Var &x, const Var &cos, const Var &sin, bool isInterleaved) {
  const Expr pairs = cos.size(-1), rest = x.size(3) - 2 * pairs;
  const auto half = [&](int which) {
    return isInterleaved ? call("slice", {x, 3, which, 2 * pairs, 2})
                         : x.narrow(3, which * pairs, pairs);
  };
  const Var a = half(0), b = half(1), c = cos.unsqueeze(1), s = sin.unsqueeze(1);
  const Var halves = call("stack", {{a * c - b * s, a * s + b * c}, isInterleaved ? 4 : 3});
  const Var rotated = call("flatten", {halves, 3});
  return rest == 0 ? rotated : call("cat", {{rotated, x.narrow(3, 2 * pairs, rest)}, 3});
}

namespace {

/// A mask may be shorter than the keys, and then hides the last of them.
void applyMask(Attention &attention, const Var &mask) {
  const Expr missing = attention.key.size(2) - mask.size(-1);
  const bool isBool = mask.type() == DType::Bool;
  const Var whole = padAxes(mask, {0}, {max(missing, 0)}, isBool ? Operand(false) : -infinity);
  if (isBool)
    attention.keepWhere(whole);
  else
    attention.addBias(whole.to(isFloat(mask.type()) ? mask.type() : attention.query.type()));
}

Bindings attend(Site &node) {
  node.ignore({"softmax_precision", "q_num_heads", "kv_num_heads"});
  const bool isJoined = node[0].rank() == 3;
  const auto heads = [&](size_t input, const char *count) {
    return isJoined ? splitHeads(node[input], node.integer(count)) : node[input];
  };
  const Var pastKey = node.optional(4), lengths = node.optional(6);
  Attention attention(heads(0, "q_num_heads"), appended(pastKey, heads(1, "kv_num_heads")),
                      appended(node.optional(5), heads(2, "kv_num_heads")));
  if (node.has("scale"))
    attention.scale = node.real("scale", 0);
  attention.softcap = node.real("softcap", 0);
  if (const Var mask = node.optional(3))
    applyMask(attention, mask);

  Operand offset = pastKey ? pastKey.size(2) : Expr();
  if (lengths) {
    attention.keepWhere(call("lt", {attention.keyPositions(), lengths.along(0, 4)}));
    offset = lengths.along(0, 4) - attention.query.size(2);
  }
  if (node.flag("is_causal"))
    attention.keepCausal(offset);
  if (const int64_t left = node.integer("left_window_size", -1); left >= 0)
    attention.keepWhere(call("le", {attention.distances(offset), left}));
  if (const int64_t right = node.integer("right_window_size", -1); right >= 0)
    attention.keepWhere(call("ge", {attention.distances(offset), -right}));

  const int64_t step = node.integer("qk_matmul_output_mode", 0);
  if (step < 0 || step > int(Attention::Step::Weights))
    fail({}, "qk_matmul_output_mode={} is not supported", step);
  const Var result = attention.result();
  return {isJoined ? joinHeads(result) : result, attention.key, attention.value,
          node.wants(3) ? attention.scores(Attention::Step(step)) : Var()};
}

Var rotaryEmbedding(Site &node) {
  node.ignore({"num_heads"});
  const bool isJoined = node[0].rank() == 3;
  const Var x = isJoined ? splitHeads(node[0], node.integer("num_heads")) : node[0];
  const int64_t rotated = node.integer("rotary_embedding_dim", 0);
  const Var positions = node.optional(3);
  const auto angles = [&](const Var &table) {
    const Var own = positions ? call("embedding", {table, positions}) : table;
    return own.narrow(2, 0, floorDiv(rotated > 0 ? rotated : x.size(3), 2));
  };
  const Var y = rotate(x, angles(node[1]), angles(node[2]), node.flag("interleaved"));
  return isJoined ? joinHeads(y) : y;
}

} // namespace

void addAttention(Records &ops) {
  ops.add("Attention", attend);
  ops.add("RotaryEmbedding", rotaryEmbedding);
}

} // namespace fusec::onnx
