// What layer code works with: a backend and its scratch memory.
#pragma once

#include <initializer_list>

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

  /// Adds room for the forms that weights in these formats read. `pass_rows` decides their kernels; see `target::form`.
  activations with_forms(activations in, std::span<const format_id> readers, int pass_rows) const {
    const auto wanted = [&](input_form form) {
      return std::ranges::any_of(readers,
                                 [&](format_id id) { return backend.processor().form(id, pass_rows) == form; });
    };
    if (!in.values && wanted(input_form::values)) in.values = take(in.rows, in.columns);
    if (!in.bf16 && wanted(input_form::bf16)) in.bf16 = take<std::uint16_t>(in.rows, in.columns);
    if (!in.codes && wanted(input_form::codes)) {
      in.codes = take<std::int8_t>(in.rows, in.columns);
      in.scales = take<group_scale>(in.rows, in.columns / group_size);
    }
    return in;
  }

  activations input_for(int rows, int columns, std::span<const format_id> readers, int pass_rows) const {
    return with_forms({rows, columns}, readers, pass_rows);
  }

  static std::vector<format_id> formats_of(std::initializer_list<projection> readers) {
    std::vector<format_id> ids;
    for (const auto& reader : readers) {
      if (reader) ids.push_back(reader.matrix.format);
    }
    return ids;
  }

  /// The first reader must exist.
  activations input_for(int rows, std::initializer_list<projection> readers) const {
    return input_for(rows, readers.begin()->matrix.columns, formats_of(readers), rows);
  }

  void project(const projection& weights, const activations& in, float* out, float scale = 1) const {
    backend.run(op::linear{weights.matrix, in, out, weights.bias, scale});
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
