// The ops for attention and its gradient that PyTorch's back ends have. They differ in their
// layouts, in where a causal mask is aligned, and in what they keep for the gradient.
#include "Attention.h"
#include "Families.h"

namespace fusec {
namespace {

using Optional = std::optional<Val>;

std::optional<Expr> causalIf(bool isCausal, const Expr &diagonal = 0) {
  return isCausal ? std::optional(diagonal) : std::nullopt;
}

AttentionOperands withHeads(AttentionOperands operands) {
  for (const Val &x : {operands.query, operands.key, operands.value})
    expectRank(x, 4, 4);
  operands.groupsHeads = true;
  return operands;
}

/// Unlike the others, the flash ops align the last query with the last key.
std::optional<Expr> flashDiagonal(bool isCausal, const Val &query, const Val &key) {
  expectRank(query, 4, 4);
  expectRank(key, 4, 4);
  return causalIf(isCausal, key.size(2) - query.size(2));
}

void refuseDebugMask(Trace &trace, bool isWanted) {
  if (isWanted)
    trace.fail("return_debug_mask", "the debug mask is not supported");
}

/// In memory, the heads of one position follow each other.
Val withHeadsInner(const Val &x) {
  const Shape strides = contiguousStrides({x.size(0), x.size(2), x.size(1), x.size(3)});
  return withStrides(x, {strides[0], strides[2], strides[1], strides[3]});
}

AttentionDropout droppedBefore(const Val &probability, const Val &seed, const Val &offset) {
  if (probability.constant() == 0)
    return {};
  auto word = [](const Val &x) { return cast(withShape(expectInteger(x), {}), DType::I64); };
  return {probability, word(seed), word(offset)};
}

Vals laidOutLikeOperands(const AttentionGradients &grads, const AttentionOperands &operands) {
  return {laidOutLike(grads.query, operands.query), laidOutLike(grads.key, operands.key),
          laidOutLike(grads.value, operands.value)};
}

Vals withHeadsInner(const AttentionGradients &grads) {
  return {withHeadsInner(grads.query), withHeadsInner(grads.key), withHeadsInner(grads.value)};
}

/// Sums `x` along the axes that `model` broadcasts along.
Val summedLike(const Val &x, const Val &model) {
  std::vector<int> axes;
  for (int axis = 0; axis < x.rank(); ++axis)
    if (const int own = axis - x.rank(); -own > model.rank() || model.size(own) == 1)
      axes.push_back(axis);
  return reshape(axes.empty() ? x : sum(x, axes), model.shape());
}

void addFlash(OpTable &ops) {
  ops.add(
      "_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, "
      "float dropout_p=0., bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None) "
      "-> (Tensor output, Tensor logsumexp)",
      [](Trace &trace, Val q, Val k, Val v, Val p, bool isCausal, Optional mask, Optional scale) {
        const Attended attended = attend(withHeads(
            {q, k, v, mask, AttentionDropout::draw(trace, p), causalIf(isCausal), scale}));
        return Vals{attended.result, attended.logTotal};
      });
  ops.add(
      "_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor query, "
      "Tensor key, Tensor value, Tensor out, Tensor logsumexp, float dropout_p, bool is_causal, "
      "*, Tensor? attn_mask=None, float? scale=None) -> (Tensor grad_query, Tensor grad_key, "
      "Tensor grad_value)",
      [](Trace &trace, Val grad, Val q, Val k, Val v, Val out, Val logTotal, Val p, bool isCausal,
         Optional mask, Optional scale) {
        if (p.constant() != 0)
          trace.fail("dropout_p", "expected 0, since this op is not told what was dropped");
        return withHeadsInner(differentiate(
            withHeads({q, k, v, mask, {}, causalIf(isCausal), scale}), {out, logTotal}, grad));
      });
  ops.add("_scaled_dot_product_flash_attention(Tensor query, Tensor key, Tensor value, "
          "float dropout_p=0., bool is_causal=False, bool return_debug_mask=False, *, "
          "float? scale=None) -> (Tensor output, Tensor logsumexp, Tensor cum_seq_q, "
          "Tensor cum_seq_k, SymInt max_q, SymInt max_k, Tensor rng_state, Tensor unused, "
          "Tensor debug_attn_mask)",
          Promote::None, Autocast::Lower,
          [](Trace &trace, Val q, Val k, Val v, Val p, bool isCausal, bool wantsDebugMask,
             Optional scale) {
            refuseDebugMask(trace, wantsDebugMask);
            const AttentionDropout dropout = AttentionDropout::draw(trace, p);
            const Attended attended = attend(
                withHeads({q, k, v, {}, dropout, flashDiagonal(isCausal, q, k), scale}), infinity);
            return Vals{attended.result,
                        attended.logTotal,
                        Val(),
                        Val(),
                        trace.scalar(q.size(2)),
                        trace.scalar(k.size(2)),
                        cat({unsqueeze(dropout.seed, 0), unsqueeze(dropout.offset, 0)}, 0),
                        full(trace, {}, 0, DType::I64),
                        full(trace, {0}, 0, q.type())};
          });
  ops.add("_scaled_dot_product_flash_attention_backward(Tensor grad_out, Tensor query, Tensor key, "
          "Tensor value, Tensor out, Tensor logsumexp, Tensor? cum_seq_q, Tensor? cum_seq_k, "
          "SymInt max_q, SymInt max_k, float dropout_p, bool is_causal, Tensor philox_seed, "
          "Tensor philox_offset, *, float? scale=None) -> (Tensor grad_query, Tensor grad_key, "
          "Tensor grad_value)",
          [](Val grad, Val q, Val k, Val v, Val out, Val logTotal, Optional, Optional, Expr, Expr,
             Val p, bool isCausal, Val state, Val, Optional scale) {
            AttentionOperands operands =
                withHeads({q, k, v, {}, {}, flashDiagonal(isCausal, q, k), scale});
            if (p.constant() != 0) {
              state = withShape(state, {2});
              operands.dropout = droppedBefore(p, selectAt(state, 0, 0), selectAt(state, 0, 1));
            }
            return laidOutLikeOperands(differentiate(operands, {out, logTotal}, grad), operands);
          });
}

void addEfficient(OpTable &ops) {
  ops.add("_scaled_dot_product_efficient_attention(Tensor query, Tensor key, Tensor value, "
          "Tensor? attn_bias, bool compute_log_sumexp, float dropout_p=0., bool is_causal=False, "
          "*, float? scale=None) -> (Tensor output, Tensor log_sumexp, Tensor philox_seed, "
          "Tensor philox_offset)",
          [](Trace &trace, Val q, Val k, Val v, Optional bias, bool keepsLog, Val p, bool isCausal,
             Optional scale) {
            const AttentionDropout dropout = AttentionDropout::draw(trace, p);
            const Attended attended =
                attend(withHeads({q, k, v, bias, dropout, causalIf(isCausal), scale}));
            constexpr int grain = 32;
            const Grid i(trace,
                         {q.size(0), q.size(1), keepsLog ? ceilDiv(q.size(2), grain) * grain : 0});
            return Vals{withHeadsInner(attended.result),
                        i.readOr(attended.logTotal, i.coordinates(), infinity), dropout.seed,
                        dropout.offset};
          });
  ops.add("_scaled_dot_product_efficient_attention_backward(Tensor grad_out_, Tensor query, "
          "Tensor key, Tensor value, Tensor? attn_bias, Tensor out, Tensor logsumexp, "
          "Tensor philox_seed, Tensor philox_offset, float dropout_p, bool[4] grad_input_mask, "
          "bool is_causal=False, *, float? scale=None) -> (Tensor, Tensor, Tensor, Tensor)",
          [](Val grad, Val q, Val k, Val v, Optional bias, Val out, Val logTotal, Val seed,
             Val offset, Val p, std::vector<bool> isWanted, bool isCausal, Optional scale) {
            const AttentionOperands operands = withHeads(
                {q, k, v, bias, droppedBefore(p, seed, offset), causalIf(isCausal), scale});
            expectRank(logTotal, 3, 3);
            expect(logTotal, ge(logTotal.size(2), q.size(2)), "an element for each query");
            const AttentionGradients grads =
                differentiate(operands, {out, slice(logTotal, 2, 0, q.size(2))}, grad);
            Vals results = withHeadsInner(grads);
            results.emplace_back();
            if (bias && isWanted.size() > 3 && isWanted[3])
              results.back() = narrowTo(summedLike(grads.scores, *bias), bias->type());
            return results;
          });
}

void addCudnn(OpTable &ops) {
  ops.add("_scaled_dot_product_cudnn_attention(Tensor query, Tensor key, Tensor value, "
          "Tensor? attn_bias, bool compute_log_sumexp, float dropout_p=0., bool is_causal=False, "
          "bool return_debug_mask=False, *, float? scale=None) -> (Tensor output, "
          "Tensor logsumexp, Tensor cum_seq_q, Tensor cum_seq_k, SymInt max_q, SymInt max_k, "
          "Tensor philox_seed, Tensor philox_offset, Tensor debug_attn_mask)",
          [](Trace &trace, Val q, Val k, Val v, Optional bias, bool, Val p, bool isCausal,
             bool wantsDebugMask, Optional scale) {
            refuseDebugMask(trace, wantsDebugMask);
            const AttentionDropout dropout = AttentionDropout::draw(trace, p);
            const Attended attended =
                attend(withHeads({q, k, v, bias, dropout, causalIf(isCausal), scale}), -infinity);
            return Vals{attended.result,
                        unsqueeze(attended.logTotal, 3),
                        Val(),
                        Val(),
                        trace.scalar(q.size(2)),
                        trace.scalar(k.size(2)),
                        dropout.seed,
                        dropout.offset,
                        Val()};
          });
  ops.add("_scaled_dot_product_cudnn_attention_backward(Tensor grad_out, Tensor query, Tensor key, "
          "Tensor value, Tensor out, Tensor logsumexp, Tensor? philox_seed, Tensor? philox_offset, "
          "Tensor? attn_bias, Tensor? cum_seq_q, Tensor? cum_seq_k, SymInt max_q, SymInt max_k, "
          "float dropout_p, bool is_causal, *, float? scale=None) -> (Tensor, Tensor, Tensor)",
          [](Trace &trace, Val grad, Val q, Val k, Val v, Val out, Val logTotal, Optional seed,
             Optional offset, Optional bias, Optional, Optional, Expr, Expr, Val p, bool isCausal,
             Optional scale) {
            AttentionOperands operands = withHeads({q, k, v, bias, {}, causalIf(isCausal), scale});
            if (seed && offset)
              operands.dropout = droppedBefore(p, *seed, *offset);
            else if (p.constant() != 0)
              trace.fail("philox_seed", "dropout needs the seed and the offset");
            if (logTotal.rank() == 4)
              logTotal = selectAt(withShape(logTotal, {q.size(0), q.size(1), q.size(2), 1}), 3, 0);
            return laidOutLikeOperands(differentiate(operands, {out, logTotal}, grad), operands);
          });
}

} // namespace

void addAttentionOps(OpTable &ops) {
  ops.add("scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, "
          "Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, *, float? scale=None, "
          "bool enable_gqa=False)",
          Promote::None, Autocast::Lower,
          [](Trace &trace, Val q, Val k, Val v, Optional mask, Val p, bool isCausal, Optional scale,
             bool groupsHeads) {
            return attend({q, k, v, mask, AttentionDropout::draw(trace, p), causalIf(isCausal),
                           scale, groupsHeads})
                .result;
          });
  addFlash(ops);
  addEfficient(ops);
  addCudnn(ops);
}

} // namespace fusec
