// The operations that models are written in. Each is plain data; a backend has one `run` for each.
// Pointers are into the backend's memory. N(x) = x / sqrt(mean(x^2) + epsilon), s(x) is the sigmoid, silu(x) = x s(x).
#pragma once

#include "moraine/core/activation.hpp"
#include "moraine/core/attention_variant.hpp"
#include "moraine/core/expert_terms.hpp"
#include "moraine/core/logit_view.hpp"
#include "moraine/core/tensor.hpp"

namespace moraine::detail::op {

// Products

/// out = scale * (weights . in + bias). Quantized weights read the 8-bit form of `in`.
struct linear {
  matrix_view weights;
  activations in;
  float* out;                   // (in.rows, weights.rows)
  const float* bias = nullptr;  // (weights.rows)
  float scale = 1;
  float* mirror = nullptr;  // Only for a step on a GPU: gets the same as `out`, and may be mapped RAM.
};

/// out = form(gate, up)
struct swiglu {
  const float* gate;  // (out.rows, stride)
  const float* up;    // The same; null counts as ones.
  int stride;
  activations out;
  activation form{};
};

/// out = in, in each of its forms.
struct convert {
  const float* in;  // (out.rows, out.columns)
  activations out;
};

/// Summarizes logits as `logit_view::peaks`.
struct find_peaks {
  const float* logits;  // (rows, columns)
  int rows, columns;
  float* peaks;  // (rows, runs)
};

// The residual

/// Adds a block's output to each residual stream, then normalizes each stream by itself:
/// residual = (replace ? 0 : residual) + w * scale * delta, and out = N(residual) * gain.
struct add_norm {
  float* residual;  // (rows, streams, width)
  int rows, streams, width;
  const float* delta;   // (rows, width); null adds nothing.
  const float* inject;  // (rows, streams): w = 2 s(inject / streams). Null: w = 1.
  float scale;
  bool replace;
  const float* gain = nullptr;  // (streams, width); null skips the norm and both of its outputs.
  float epsilon = 0;
  activations out{};             // (rows, streams * width)
  float* inverse_rms = nullptr;  // (rows, streams), optional
};

/// The same for one stream and a block whose output has a norm of its own. With `beside`, first
/// delta = N(delta) * delta_gain + N(beside) * beside_gain. Then residual = scale * (residual + N(delta) * gain),
/// and each read's out = factor * N(residual) * its gain.
struct add_normed {
  static constexpr int most_reads = 3;

  struct read {
    const float* gain = nullptr;  // (width); null skips this read.
    float factor = 1;
    activations out{};  // (rows, width)
  };

  float* residual;  // (rows, width)
  int rows, width;
  float epsilon;
  float* delta;                                               // (rows, width)
  const float* gain;                                          // (width)
  const float* scale = nullptr;                               // (1); null counts as 1.
  const float* beside = nullptr;                              // (rows, width)
  const float *delta_gain = nullptr, *beside_gain = nullptr;  // (width)
  read reads[most_reads]{};                                   // The first is skipped only if all are.
};

/// values = cap * tanh(values / cap). One that is not finite stays, so that `find_peaks` still shows it.
struct soft_cap {
  float* values;
  int count;
  float cap;
  float* mirror = nullptr;  // As in `linear`.
};

/// out = the mean over streams of s(gate) * residual * inverse_rms * gain
struct mix_streams {
  const float* residual;     // (out.rows, streams, out.columns)
  const float* inverse_rms;  // (out.rows, streams)
  const float* gain;         // (streams, out.columns)
  const float* gate;         // As `residual`.
  int streams;
  activations out;
};

/// Shifts each run's rows into its sequence's history, which ends up with the last `depth` rows, oldest first.
struct keep_history {
  batch_view batch;
  const float* in;     // (rows, channels)
  state_view history;  // (depth, channels)
  int channels, depth;
  const std::uint16_t* bf16_in = nullptr;  // In place of `in`. Only on a GPU.
};

// The n-gram embedding

/// For each stream: d = (N(key) * key_gain) . (N(residual) * query_gain) / sqrt(width),
/// gated = s(sign(d) sqrt(max(|d|, 1e-6))) * value, and normed = N(gated) * conv_gain. Then residual += gated.
struct ngram_gate {
  float* residual;                                 // (rows, streams, width)
  const float* key;                                // The same.
  const float* value;                              // (rows, width)
  const float *key_gain, *query_gain, *conv_gain;  // (streams, width)
  int rows, streams, width;
  float epsilon;
  float* normed;  // (rows, streams, width)
};

/// residual[t] += silu(sum over k of weights[k] * in[t - (taps - 1 - k) * dilation])
struct ngram_conv {
  batch_view batch;
  const float* in;       // (rows, channels)
  state_view history;    // ((taps - 1) * dilation, channels): what preceded each run
  const float* weights;  // (channels, taps)
  int channels, taps, dilation;
  float* residual;  // (rows, channels)
};

// Gated DeltaNet. A row of channels is q, k (key_heads each), then v.

struct delta_shape {
  int key_heads, value_heads, size;
  bool grouped = false;  // The value heads that share a key head are neighbours, rather than `key_heads` apart.

  MORAINE_INLINE constexpr int channels() const { return (2 * key_heads + value_heads) * size; }
  MORAINE_INLINE constexpr int key_head(int value_head) const {
    return grouped ? value_head / (value_heads / key_heads) : value_head % key_heads;
  }
};

struct alignas(8) delta_gate {
  float log_decay, beta;
};

/// out = silu(the causal convolution of `in`). Each q and k head is then divided by sqrt(sum of squares + epsilon),
/// and q also by sqrt(size). gates = {decay_rate * softplus(alpha + alpha_bias), s(beta)}.
struct delta_prepare {
  batch_view batch;
  delta_shape shape;
  const float* in;       // (rows, channels)
  state_view history;    // (taps - 1, channels): what preceded each run
  const float* weights;  // (channels, taps)
  int taps;
  const float *alpha, *beta;             // (rows, value_heads)
  const float *decay_rate, *alpha_bias;  // (value_heads)
  float epsilon;
  float* out;         // (rows, channels)
  delta_gate* gates;  // (rows, value_heads)
};

/// Row by row: S = exp(log_decay) S; d = beta (v - S'k); S += k d'; out = S'q.
struct delta_scan {
  batch_view batch;
  delta_shape shape;
  const float* in;          // (rows, channels)
  const delta_gate* gates;  // (rows, value_heads)
  state_view state;         // S: (value_heads, key index, value index)
  float* out;               // (rows, value_heads, size)
};

/// For each head: out = N(in) * gain * (silu_gate ? silu(gate) : s(gate))
struct gated_norm {
  const float *in, *gate;  // (out.rows, heads, size)
  const float* gain;       // (size)
  int size;
  bool silu_gate;
  float epsilon;
  activations out;
  const std::uint16_t *f16_in = nullptr, *bf16_gate = nullptr;  // In their places. Only on a GPU.
};

// Attention

/// Pair i turns by the F32 product rope_place::position * frequencies[i], and is multiplied by `magnitude`.
struct rotary {
  const float* frequencies = nullptr;  // (pairs)
  int pairs = 0;
  bool adjacent = false;  // Pair i is (2i, 2i + 1) rather than (i, i + pairs).
  float magnitude = 1;
};

/// For each head: scale * rotate(N(in) * gain), stored as F16 (saturated) in `out`, or else in `pages`.
/// Vectors in quantized pages, and queries that will meet them, first go through H (core/kv_codes.hpp).
/// Where one entry of `pages` covers several tokens, only the row that completes it stores: the input is then the
/// mean over those tokens, and the rotation that of the first.
struct prepare_heads {
  batch_view batch;
  const float* in;  // (rows, heads, head_stride)
  int heads, size, head_stride;
  const float* gain = nullptr;  // (size); null skips the norm.
  float epsilon = 0;
  rotary turn{};
  float scale = 1;
  std::uint16_t* out = nullptr;  // (rows, heads, size)
  paged_view pages{};
  state_view history{};                // (tokens of an entry - 1, heads, head_stride): what preceded each run
  kv_element meets = kv_element::f16;  // With `out`: how the keys for these queries are stored.
  bool always_norms = false;           // Even without a gain.
};

/// A row at position t sees (t + 1) >> keys.token_shift blocks, scored as the sum over heads of max(0, query . key).
/// The best `budget` (the lower block wins a tie) are written in ascending order, and padded with -1.
struct select_blocks {
  batch_view batch;
  const std::uint16_t* queries;  // (rows, heads, keys.size)
  int heads;
  paged_view keys;  // One head, in F16.
  int budget;
  float* scores;         // Scratch: (rows, score_stride())
  std::int32_t* blocks;  // (rows, budget)

  MORAINE_INLINE constexpr int score_stride() const {
    return round_up((batch.position_limit >> keys.token_shift) + 1, 32);
  }
};

/// Copies the rows' blocks into their lines of `cache`. Where several want one line, a block that is already there
/// stays, and otherwise one of them gets it. Blocks that reach into a row's own run are left out, as a run may be taken
/// back. Only for offloading backends.
struct cache_blocks {
  batch_view batch;
  paged_view keys, values;
  const std::int32_t* blocks;  // As `select_blocks` wrote them.
  int budget, block_shift;
  block_cache cache;
};

/// out = s(gate) * the sum of softmax(query . key) * value. Head h reads KV head h / (heads / keys.heads).
/// A row attends to its `blocks` and to the tokens of its unfinished block; without `blocks`, to all up to itself.
/// Keys and values share a page table. A sum of quantized values goes back through H before the gate.
struct attend {
  batch_view batch;
  const std::uint16_t* queries;  // (rows, heads, keys.size), already scaled
  int heads;
  paged_view keys, values;
  const std::int32_t* blocks;  // As `select_blocks` wrote them, or null.
  int budget, block_shift;
  const float* gate;  // (rows, heads, gate_stride); null counts as s(gate) = 1.
  int gate_stride;
  activations out;                 // (rows, heads * keys.size)
  std::byte* workspace = nullptr;  // The backend's `workspace_bytes` of this operation.
  block_cache cache{};             // Those of `blocks` that it holds are read from it.
  attention_variant variant{};

  /// That one row attends to.
  constexpr int most_tokens() const {
    const int most = blocks ? (budget + 1) << block_shift : variant.sliding_window;
    return most < batch.position_limit ? most : batch.position_limit;
  }
};

// Mixture of experts. A pair is one row with one of its experts; unsorted, pair p belongs to row p / used.

/// Consecutive pairs that share an expert. A tile whose expert is null is skipped, and its outputs stay untouched.
struct alignas(16) expert_tile {
  const std::byte* expert;
  int first, count;
};

/// Takes each row's `used` largest logits, best first (the lower index wins a tie), and their softmax.
/// Whatever the logits hold, NaN included, a row's choices are distinct experts.
struct route {
  const float* logits;  // (rows, experts)
  int rows, experts, used;
  std::int32_t* chosen;  // (rows, used)
  float* weights;        // (rows, used)
  // With `counts`: places[pair] = counts[expert]++, in any order of pairs.
  std::int32_t* counts = nullptr;  // (experts)
  std::int32_t* places = nullptr;  // (rows, used)
  // With `addresses`: tiles[pair] = {addresses[expert], pair, 1}, and row_of[pair] = its row.
  const std::byte* const* addresses = nullptr;  // (experts)
  expert_tile* tiles = nullptr;
  std::int32_t* row_of = nullptr;
};

/// Orders the pairs by expert: places[pair] += starts[chosen[pair]], then row_of[places[pair]] = pair / used.
struct sort_pairs {
  const std::int32_t *chosen, *starts;
  int pairs, used;
  std::int32_t *places, *row_of;
};

struct tile_list {
  const expert_tile* tiles;
  int count;
  int chunk;                   // No tile is longer.
  const std::int32_t* row_of;  // Pair p reads this row of the input. Null: row p.
};

/// One matrix of every expert of a layer, in the file's layout, `offset` bytes (a multiple of 16) into the expert.
struct expert_matrix {
  format_id format;
  int rows, columns;
  std::int64_t offset;
  expert_terms terms{};  // Every product of the matrix applies them.
};

/// out = in, in the basis of `rotation` and in each of its forms. The two may share a form.
struct rotate {
  activations in;  // Its values. A GPU takes BF16 in their place.
  input_rotation rotation;
  activations out;
  tile_list needed{};  // With tiles, only their pairs' rows need be done.
};

/// For each pair p of each tile: out[p] = weights . in[row_of[p]]
struct expert_linear {
  tile_list work;
  expert_matrix weights;
  activations in;
  float* out;  // (pairs, out_stride)
  int out_stride;
};

/// For each pair p of each tile, with x = in[row_of[p]]: out[p] = form(gate . x, up . x). Only for the CPU.
struct expert_swiglu {
  tile_list work;
  expert_matrix gate, up;
  activations in, out;
  activation form{};
};

/// Starts from `out` as `start` says, then adds weights[pair] * results[place - first] for each of the row's pairs
/// whose place is in [first, last), in ascending order of place. The fixed order keeps sums repeatable.
struct combine {
  enum class from { zero, out, gated_out };  // gated_out: s(gate) * out

  float* out;  // (rows, width)
  int rows, width, used;
  from start;
  const float* gate;           // (rows)
  const float* results;        // (last - first, width)
  const float* weights;        // (rows, used)
  const std::int32_t* places;  // (rows, used). Null: a pair's place is its number.
  int first, last;
  const std::uint16_t* bf16_results = nullptr;  // In place of `results`. Only on a GPU, and with `places`.
};

/// Limits that every backend may rely on.
inline constexpr int max_experts = 1024;
inline constexpr int max_experts_used = 32;
inline constexpr int max_head_size = 256;       // Of DeltaNet and of an indexer.
inline constexpr int max_attention_size = 512;  // Of a head of attention.

}  // namespace moraine::detail::op
