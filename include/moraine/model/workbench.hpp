// What layer code works with: a backend and its scratch memory.
#pragma once

#include <initializer_list>

#include "moraine/core/forms.hpp"
#include "moraine/core/fused_ops.hpp"
#include "moraine/core/half.hpp"
#include "moraine/model/weights.hpp"

namespace moraine::detail {

/// A backend that only takes measurements, so the host must not read what it "wrote".
template <class B>
concept dry_backend = B::dry;

template <backend Backend>
struct workbench {
  Backend& backend;
  arena& scratch;

  template <class T = float>
  T* take(std::int64_t rows, std::int64_t columns = 1) const {
    return scratch.take<T>(rows * columns);
  }

  activations with_forms(const activations& in, std::span<const format_id> readers, int pass_rows) const {
    return detail::with_forms(scratch, in, backend.processor(), readers, pass_rows);
  }

  activations input_for(int rows, int columns, std::span<const format_id> readers, int pass_rows) const {
    return with_forms({rows, columns}, readers, pass_rows);
  }

  /// A rotation reads floats.
  static std::vector<format_id> formats_of(std::initializer_list<projection> readers) {
    std::vector<format_id> ids;
    for (const auto& reader : readers) {
      if (reader) ids.push_back(reader.matrix.rotation ? format_id::f32 : reader.matrix.format);
    }
    return ids;
  }

  /// The first reader must exist.
  activations input_for(int rows, std::initializer_list<projection> readers) const {
    return input_for(rows, readers.begin()->matrix.columns, formats_of(readers), rows);
  }

  /// `in`, in the basis of the weights. It lasts as long as the current frame.
  activations rotated_for(const projection& weights, const activations& in) const {
    if (!weights.matrix.rotation) return in;
    const activations rotated = input_for(in.rows, in.columns, std::array{weights.matrix.format}, in.rows);
    backend.run(op::rotate{in, weights.matrix.rotation, rotated});
    return rotated;
  }

  /// Room for the results of `weights`: BF16 where a plain product makes them, and otherwise floats. It lasts as long
  /// as the current frame, and is no less than fewer rows would take.
  activations short_results(const projection& weights, int rows) const {
    const matrix_view& m = weights.matrix;
    const target processor = backend.processor();
    if (processor.form(m.format, rows) != input_form::turned || m.rows % 8 != 0)
      return {rows, m.rows, take(rows, m.rows)};
    return {rows, m.rows, nullptr, take<std::uint16_t>(std::max(rows, 2 * processor.plain_tokens), m.rows)};
  }

  /// Into floats, or into `short_results`. If `fine`, a plain product spends a second byte on each weight, and so takes
  /// twice as long.
  void project(const projection& weights, const activations& given, const activations& out, bool fine,
               float scale = 1) const {
    const arena::frame frame(scratch);
    const activations in = rotated_for(weights, given);
    if (!meets_turned(weights, in)) return backend.run(op::linear{weights.matrix, in, out.values, weights.bias, scale});
    multiply_plainly({weights}, {.work = {},
                                 .weights = {},
                                 .in = in,
                                 .values = out.values,
                                 .bf16 = out.bf16,
                                 .bias = weights.bias,
                                 .scale = scale,
                                 .fine = fine});
  }

  void project(const projection& weights, const activations& in, float* out, float scale = 1) const {
    project(weights, in, {.values = out}, false, scale);
  }

  /// Two products of a step's rows, of which neither touches what the other writes.
  void project_both(const projection& first, float* first_out, const projection& second, float* second_out,
                    const activations& in) const {
    if (run_fused(
            op::linear_pair{{first.matrix, in, first_out, first.bias}, {second.matrix, in, second_out, second.bias}}))
      return;
    concurrently([&] { project(first, in, first_out); }, [&] { project(second, in, second_out); });
  }

  static bool meets_turned(const projection& weights, const activations& in) {
    return in.turned && !is_float(weights.matrix.format);
  }

  /// Whether `multiply_plainly` can take `in` as it is.
  static bool plain(const projection& weights, const activations& in) {
    return meets_turned(weights, in) && !weights.matrix.rotation;
  }

  /// Runs `product` with a copy of some matrices of one shape, whose rows alternate in it.
  void multiply_plainly(std::initializer_list<projection> parts, op::plain_linear product) const {
    if constexpr (offloading_backend<Backend>) {
      const arena::frame frame(scratch);
      const int count = static_cast<int>(parts.size()), step = product.fine ? 2 : count;
      product.weights = {step * parts.begin()->matrix.rows, product.in.columns};
      product.work = {nullptr, ceil_div(product.in.rows, product.chunk), product.chunk, nullptr};
      auto* copy = take<std::byte>(product.weights.end());
      for (int i = 0; i < count; ++i)
        backend.run(
            op::rewrite{parts.begin()[i].matrix, nullptr, 0, 1, copy, 0, product.weights, i, step, product.fine});
      product.dense = copy;
      backend.run(product);
    }
  }

  /// The result lasts as long as the current frame.
  float* project(const projection& weights, const activations& in) const {
    float* out = take(in.rows, weights.matrix.rows);
    project(weights, in, out);
    return out;
  }

  template <class Op>
  void run_with_workspace(Op operation) const {
    const arena::frame frame(scratch);
    operation.workspace = take<std::byte>(backend.workspace_bytes(operation));
    backend.run(operation);
  }

  /// Runs an operation of core/fused_ops.hpp, if this processor has it for these operands.
  template <class Op>
  bool run_fused(const Op& operation) const {
    if constexpr (offloading_backend<Backend>) {
      if (!operation.suits(backend.processor())) return false;
      if constexpr (requires { operation.workspace; }) {
        run_with_workspace(operation);
      } else {
        backend.run(operation);
      }
      return true;
    } else {
      return false;
    }
  }

  /// What the branches take lasts as long as the current frame.
  template <class... Branch>
  void concurrently(const Branch&... branches) const {
    const arena::hold hold(scratch);
    backend.concurrently(branches...);
  }

  template <class T>
  void copy(T* to, const T* from, std::int64_t count) const {
    if (count > 0) backend.copy(static_cast<void*>(to), static_cast<const void*>(from), count * sizeof(T));
  }

  /// Waits for the backend.
  template <class T>
  std::vector<T> download(const T* from, std::int64_t count) const {
    std::vector<T> values(count);
    copy(values.data(), from, count);
    backend.wait();
    return values;
  }

  /// The most precise form that `in` has, as floats.
  std::vector<float> download(const activations& in) const {
    const auto count = at(in.rows, in.columns);
    if (in.values) return download(in.values, count);
    std::vector<float> values(count);
    if (in.bf16) {
      std::ranges::transform(download(in.bf16, count), values.begin(), [](auto bits) { return from_bf16(bits); });
      return values;
    }
    const auto codes = download(in.codes, count);
    const auto scales = download(in.scales, count / group_size);
    for (std::int64_t i = 0; i < count; ++i) values[i] = scales[i / group_size].scale * codes[i];
    return values;
  }
};

}  // namespace moraine::detail
