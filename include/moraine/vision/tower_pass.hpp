// The encoder's pass over one picture, on any backend. It keeps nothing there: its weights arrive as they are needed.
#pragma once

#include <functional>

#include "moraine/core/arena.hpp"
#include "moraine/picture/rgb_image.hpp"
#include "moraine/vision/tower.hpp"

namespace moraine::detail {

/// All of it is in the host's memory, and must last until the backend has been waited for.
struct picture_work {
  const tower& model;
  image_size size;  ///< In pixels: multiples of `tower::token_side`.
  const std::uint8_t* pixels = nullptr;
  float* rows = nullptr;  ///< The result: (tokens, output width)
  /// The bytes of a part. It may put them where those of the part `tower::buffers` before it were.
  std::function<const std::byte*(int part)> weights = [](int) { return nullptr; };
  std::function<bool()> cancelled{};
  int batch = 4096;  ///< Patches that go through a product at once: whole windows. Only attention needs them all.
};

template <backend Backend>
class tower_pass {
 public:
  tower_pass(Backend& backend, arena& scratch, const picture_work& work)
      : backend_(backend),
        scratch_(scratch),
        frame_(scratch),
        work_(work),
        t_(work.model),
        grid_{work.size.height / t_.patch_side, work.size.width / t_.patch_side, t_.window},
        batch_(work.batch / (t_.window * t_.window) * t_.window * t_.window),
        residual_(scratch.take<float>(at(grid_.count(), t_.width))),
        pixels_(scratch.take<std::uint8_t>(3 * work.size.pixels())),
        heads_{take(grid_.count(), 3 * t_.width).data, grid_.count(), t_.heads, t_.width / t_.heads} {
    for (int i = 0; i < tower::buffers && backend.processor().gpu(); ++i)
      buffers_[i] = scratch.take<std::byte>(t_.buffer_bytes(i));
  }

  /// Returns false if cancelled. Operations may then still be under way.
  bool run() {
    backend_.copy(pixels_, work_.pixels, 3 * work_.size.pixels());
    backend_.wait();  // Uploads would not wait for earlier readers of the scratch.
    for (int part = 0; part < std::ssize(t_.parts); ++part) {
      if (work_.cancelled && work_.cancelled()) return false;
      with_weights(part, [&] {
        if (part == 0) return embed();
        part <= std::ssize(t_.blocks) ? run_block(t_.blocks[part - 1]) : merge();
      });
    }
    backend_.wait();
    return true;
  }

 private:
  using result = op::patch_result;

  template <class Body>
  void with_weights(int part, Body body) {
    if constexpr (offloading_backend<Backend>) {
      if (const int buffer = part % tower::buffers; backend_.processor().gpu()) {
        backend_.await_staged(buffer);
        const transfer upload{buffers_[buffer], work_.weights(part), t_.parts[part].bytes};
        weights_ = upload.to;
        return backend_.staged(buffer, std::span(&upload, 1), body);
      }
    }
    weights_ = work_.weights(part);
    body();
  }

  /// Calls `body(first patch, patches)`.
  template <class Body>
  void for_each_batch(Body body) {
    for (int first = 0; first < grid_.count(); first += batch_) {
      const arena::frame frame(scratch_);
      body(first, std::min(batch_, grid_.count() - first));
    }
  }

  void embed() {
    backend_.run(op::sample_positions{floats(t_.table), t_.table_side, t_.width, grid_, residual_});
    for_each_batch([&](int first, int rows) {
      op::cut_patches cut{pixels_, grid_, t_.patch_side, {}, {}, first, take(rows, t_.frames[0].columns)};
      for (int colour = 0; colour < 3; ++colour) {
        cut.scale[colour] = 1 / (255 * t_.deviation[colour]);
        cut.offset[colour] = -t_.mean[colour] / t_.deviation[colour];
      }
      backend_.run(cut);
      for (const tower_matrix& each : t_.frames) add_product(each, cut.out, residual_of(first));
    });
  }

  void run_block(const tower_block& w) {
    for_each_batch([&](int first, int rows) {
      const op::features qkv = product(w.qkv, normed(w.before_attention, first, rows), result::plain);
      backend_.run(op::split_heads{qkv, grid_, first, t_.rope_base, heads_});
    });
    for_each_batch([&](int first, int rows) {
      const op::attend_patches attend{heads_, first, take(rows, t_.width)};
      backend_.run(attend);
      add_product(w.output, attend.out, residual_of(first));
      add_product(w.down, product(w.up, normed(w.before_ffn, first, rows), result::tanh_gelu), residual_of(first));
    });
  }

  void merge() {
    const int joined = t_.window * t_.window;
    for_each_batch([&](int first, int rows) {
      op::features in{normed(t_.last_norm, first, rows).data, rows / joined, joined * t_.width};
      for (std::size_t i = 0; i + 1 < t_.merger.size(); ++i) in = product(t_.merger[i], in, result::exact_gelu);
      const std::int64_t count = at(in.rows, t_.output_width());
      auto* out = scratch_.take<float>(count);
      backend_.zero(out, count * sizeof(float));
      add_product(t_.merger.back(), in, out);
      if (work_.rows) backend_.copy(work_.rows + at(first / joined, t_.output_width()), out, count * sizeof(float));
    });
  }

  op::features take(int rows, int columns) {
    return {scratch_.take<std::byte>(at(rows, columns) * op::features::bytes_each(backend_.processor())), rows,
            columns};
  }

  float* residual_of(int patch) const { return residual_ + at(patch, t_.width); }
  const std::byte* bytes(std::uint64_t offset) const { return weights_ ? weights_ + offset : nullptr; }
  const float* floats(std::uint64_t offset) const { return reinterpret_cast<const float*>(bytes(offset)); }

  op::features normed(tower_norm w, int first, int rows) {
    const op::layer_norm norm{residual_of(first), floats(w.gain), floats(w.bias), t_.epsilon, take(rows, t_.width)};
    backend_.run(norm);
    return norm.out;
  }

  op::features product(const tower_matrix& w, const op::features& in, result form) {
    const op::features out = take(in.rows, w.rows);
    multiply(w, in, form, nullptr, out);
    return out;
  }

  void add_product(const tower_matrix& w, const op::features& in, float* sums) {
    multiply(w, in, result::added, sums, {});
  }

  void multiply(const tower_matrix& w, const op::features& in, result form, float* sums, const op::features& out) {
    const arena::frame frame(scratch_);
    const matrix_view weights{bytes(w.offset), w.format, layout_id::rows, w.rows, w.columns};
    op::patch_linear linear{weights, w.bias ? floats(*w.bias) : nullptr, in, form, sums, out};
    linear.workspace = scratch_.take<std::byte>(linear.workspace_bytes(backend_.processor()));
    backend_.run(linear);
  }

  Backend& backend_;
  arena& scratch_;
  arena::frame frame_;
  const picture_work& work_;
  const tower& t_;
  op::patch_grid grid_;
  int batch_;
  float* residual_;  ///< (patches, width), always in F32
  std::uint8_t* pixels_;
  op::patch_heads heads_;
  std::array<std::byte*, tower::buffers> buffers_{};
  const std::byte* weights_ = nullptr;  ///< Of the present part. Null while only sizes are taken.
};

}  // namespace moraine::detail
