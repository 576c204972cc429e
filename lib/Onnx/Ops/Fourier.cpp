// Fourier transforms. ONNX holds a complex number's parts along a last axis of 2.
#include "Records.h"

namespace fusec::onnx {
namespace {

/// A last axis of 1 makes it real. Narrow floats are widened, since they have no transform.
Var numbersOf(const Var &parts) {
  const Var wide = parts.to(parts.type() == DType::F64 ? DType::F64 : DType::F32);
  if (parts.size(-1) == 1)
    return wide.select(-1, 0);
  if (parts.size(-1) != 2)
    fail({}, "the last axis of its signal must have 1 or 2 elements");
  return call("complex", {wide.select(-1, 0), wide.select(-1, 1)});
}

Var dft(Site &node) {
  const Var signal = node[0];
  const int64_t given = node.opset < 20    ? node.integer("axis", 1)
                        : node.optional(2) ? node.constant(2)
                                           : -2;
  const int axis = signal.axis(given);
  const Operand length = node.optional(1) ? Operand(node.constant(1)) : Operand();
  const bool isInverse = node.flag("inverse"), isOneSided = node.flag("onesided");
  const char *op =
      isInverse ? (isOneSided ? "fft_irfft" : "fft_ifft") : (isOneSided ? "fft_rfft" : "fft_fft");
  const Var result = call(op, {numbersOf(signal), length, axis});
  return (isInverse && isOneSided ? result.unsqueeze(-1) : call("view_as_real", {result}))
      .to(signal.type());
}

Var stft(Site &node) {
  // torch.onnx leaves out the last axis of a real signal.
  const Var signal = numbersOf(node[0].rank() == 2 ? node[0].unsqueeze(2) : node[0]);
  const Var window = node.optional(2);
  const Expr length = node.optional(3) ? node.size(3) : window ? window.size(0) : signal.size(1);
  Var frames = call("unfold", {signal, 1, length, node.constant(1)});
  if (window)
    frames = frames * window;
  const Var spectra = call(node.flag("onesided", true) ? "fft_rfft" : "fft_fft", {frames});
  return call("view_as_real", {spectra}).to(node[0].type());
}

} // namespace

void addFourier(Records &ops) {
  ops.add("DFT", dft);
  ops.add("STFT", stft);
}

} // namespace fusec::onnx
