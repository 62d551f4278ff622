#pragma once

#include <numeric>
#include <set>

#include "moraine/core/fused_ops.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/core/twelve_bits.hpp"
#include "moraine/format/layout.hpp"
#include "moraine/format/list.hpp"
#include "moraine/gguf/detail/scales.hpp"
#include "moraine/gguf/detail/trellis_types.hpp"
#include "moraine/model/rotations.hpp"
#include "moraine/model/weights.hpp"

namespace moraine::detail {

class weight_binder {
 public:
  weight_binder(const gguf::model& file, const model_config& config, target processor, arena& memory)
      : file_(file), config_(config), processor_(processor), memory_(memory) {}

  model_weights bind(bool needs_table) && {
    const auto& c = config_;
    for (int l = 0; l < c.layer_count(); ++l) bind_layer(l);
    prefix_.clear();
    out_.embedding = &require_table("token_embd", {c.width, c.vocabulary});
    if (c.has_head) {
      out_.output_read = read("output_hc", "output_norm", false);
      out_.output = matrix(has("output.weight") ? "output" : "token_embd", c.width, c.vocabulary);
      if (!out_.draft.output_read.gain) out_.draft.output_read = out_.output_read;
    }
    for (int l = 0; l < c.layer_count(); ++l) {
      if (!c.layers[l].recurrent()) out_.layers[l].attention.turn = rotary(c.layers[l].attention.rope);
    }
    if (c.ngrams.order > 0 && (needs_table || has("per_layer_token_embd.weight"))) out_.ngram_table = ngram_table();
    if (c.first_layer == 0 && c.has_head) refuse_unused();
    return std::move(out_);
  }

  /// For a file that may have nothing else.
  void check_draft_head() && {
    for (const gguf::tensor* each : rotations_.listed())
      rotations_.refuse_tensor(*each, "but a draft head can be rotated only within the model's own file");
    bind_layer(config_.main_layers());
  }

 private:
  using extents = std::vector<std::int64_t>;

  void bind_layer(int l) {
    prefix_ = message("blk.", config_.first_layer + l, ".");
    const std::uint64_t before = memory_.used();
    out_.layers.push_back(layer(config_.layers[l]));
    if (config_.layers[l].drafts) out_.draft = draft();
    out_.layer_bytes.push_back(memory_.used() - before);
    if (config_.experts == 0) return;
    out_.experts.push_back(experts(stored_experts(config_.layers[l])));
    out_.experts.back().form = config_.layers[l].form;
  }

  const gguf::tensor* find(const std::string& name) const { return find_tensor(file_, config_.aliases, prefix_, name); }

  bool has(const std::string& name) const { return find(name) != nullptr; }

  std::string about(const std::string& verdict, const std::string& name) const {
    return message(file_.path().string(), ": ", verdict, ": tensor ", name, " ");
  }

  static std::string spell(std::span<const std::int64_t> shape) {
    while (shape.size() > 1 && shape.back() == 1) shape = shape.first(shape.size() - 1);
    std::string text;
    for (const auto extent : shape) text += message(text.empty() ? "" : " x ", extent);
    return text;
  }

  const gguf::tensor& require(const std::string& name, extents shape, bool only_decoded = false) {
    const auto* found = find(name);
    if (found == nullptr) {
      const auto alias = std::ranges::find(config_.aliases, name, &tensor_alias::usual);
      const std::string other = alias == config_.aliases.end() ? "" : message("(or ", prefix_, alias->own, ") ");
      throw damaged_file(about("damaged", prefix_ + name) + other + "is missing");
    }
    const bool vector = shape.size() == 1;
    shape.resize(4, 1);
    // Gains for several streams are stored flat, or as a row for each.
    const bool folded =
        vector && found->shape[0] * found->shape[1] == shape[0] && found->shape[2] * found->shape[3] == 1;
    if (!folded && !std::ranges::equal(shape, found->shape)) {
      throw damaged_file(about("damaged", found->name) + "has the shape " + spell(found->shape) +
                         ", but the metadata implies " + spell(shape));
    }
    if (const auto id = static_cast<std::uint32_t>(found->format);
        find_format(id) == nullptr && !(only_decoded && found->format == format_id::f8_e4m3)) {
      throw unsupported(about("unsupported", found->name) +
                        message("has the type ", gguf::type_name(found->format), " (id ", id, ")"));
    }
    check_trellis_type(file_.path(), file_.meta(), *found);
    used_.insert(found);
    return *found;
  }

  const gguf::tensor& require_matrices(const std::string& name, const extents& shape) {
    const auto& found = require(name, shape);
    if (shape[0] % group_size != 0) {
      throw unsupported(about("unsupported", found.name) + message("has rows of ", shape[0], ", not a multiple of 32"));
    }
    return found;
  }

  /// The host decodes its rows, and multiplies them by any scale.
  const gguf::tensor& require_table(const std::string& name, const extents& shape, bool may_be_f8 = false) {
    const auto& found = require(name + ".weight", shape, may_be_f8);
    if (rotations_.listed().contains(&found)) rotations_.refuse_tensor(found, "whose rows are looked up");
    if (has(name + ".scale")) require_terms(name + ".scale", {1}, false);
    return found;
  }

  /// Null unless the tensor is rotated.
  const rotation_table* rotation_of(const gguf::tensor& found) {
    if (!rotations_.listed().contains(&found)) return nullptr;
    rotated_.insert(&found);
    for (const rotation_table& each : out_.rotations) {
      if (std::ssize(*each.values) == found.shape[0]) return &each;
    }
    return &out_.rotations.emplace_back(std::make_shared<const std::vector<float>>(rotations_.factors(found.shape[0])),
                                        memory_.take<float>(found.shape[0]));
  }

  /// Adds any scale and rotation of its tensor to a view.
  matrix_view as_meant(matrix_view view, const gguf::tensor& found, row_part part = {}) {
    // Gemma's router has a gain for each column under that name.
    if (const auto* scale = find_scale(file_, found); scale && scale->shape[0] == 1)
      view.scale = floats(scale->name.substr(prefix_.size()), {1});
    if (const rotation_table* table = rotation_of(found)) {
      if (view.columns % rotations_.block() != 0)
        rotations_.refuse_tensor(found, "with a block in both halves of its rows");
      view.rotation = {table->address + at(part.index, view.columns), rotations_.block()};
    }
    return view;
  }

  const float* floats(const std::string& name, const extents& shape) {
    const auto& found = require(name, shape);
    auto* address = memory_.take<float>(found.shape[0] * found.shape[1]);
    out_.loads.push_back({&found, reinterpret_cast<std::byte*>(address), layout_id::rows, true});
    return address;
  }

  /// See core/twelve_bits.hpp.
  matrix_view in_twelve_bits(const gguf::tensor& found, int first, int rows) {
    const auto columns = static_cast<int>(found.shape[0]);
    auto* address = memory_.take<std::byte>(twelve_bits::bytes(rows, columns));
    out_.loads.push_back({&found, address, layout_id::twelve_bits, false, first, rows});
    return twelve_bits::view(address, rows, columns);
  }

  matrix_view rows_of(const gguf::tensor& found, int first, int rows, row_part part = {}) {
    if (shortened_.contains(&found) && rows % group_size == 0) return in_twelve_bits(found, first, rows);
    auto* address = memory_.take<std::byte>(found.bytes / found.shape[1] / part.count * rows);
    matrix_view view{address, found.format, layout_id::rows, rows, static_cast<int>(found.shape[0] / part.count)};
    if (processor_.gpu() && layout::tiles::suits(view)) view.layout = layout_id::tiles;
    out_.loads.push_back({&found, address, view.layout, false, first, rows, part});
    return as_meant(view, found, part);
  }

  const float* optional_bias(const std::string& name, std::int64_t rows) {
    return has(name + ".bias") ? floats(name + ".bias", {rows}) : nullptr;
  }

  projection matrix(const std::string& name, int columns, int rows) {
    return {rows_of(require_matrices(name + ".weight", {columns, rows}), 0, rows), optional_bias(name, rows)};
  }

  struct named_rows {
    std::string name;
    int rows;
  };

  /// Matrices with the same input. A converter may have stacked them as `joined`, with or without their biases.
  template <std::size_t Count>
  std::array<projection, Count> matrices(const std::string& joined, int columns, const named_rows (&parts)[Count]) {
    std::array<projection, Count> out;
    if (!has(joined + ".weight")) {
      for (std::size_t i = 0; i < Count; ++i) out[i] = matrix(parts[i].name, columns, parts[i].rows);
      return out;
    }
    int all = 0, first = 0;
    for (const named_rows& part : parts) all += part.rows;
    const auto& found = require_matrices(joined + ".weight", {columns, all});
    const float* bias = optional_bias(joined, all);
    for (std::size_t i = 0; i < Count; first += parts[i++].rows)
      out[i] = {rows_of(found, first, parts[i].rows),
                bias ? bias + first : optional_bias(parts[i].name, parts[i].rows)};
    return out;
  }

  /// Two matrices whose rows lie in one tensor: for each of `groups` in turn, some of each of `runs`. The first matrix
  /// takes all runs but the last, one after another.
  std::array<projection, 2> interleaved(const std::string& name, int groups, const std::vector<int>& runs) {
    const int period = std::reduce(runs.begin(), runs.end()), width = config_.width;
    const auto& found = require_matrices(name + ".weight", {width, at(groups, period)});
    const std::uint64_t row_bytes = found.bytes / found.shape[1];
    const auto gather = [&](int first, std::span<const int> own) -> projection {
      const int rows = groups * std::reduce(own.begin(), own.end());
      auto* address = memory_.take<std::byte>(rows * row_bytes);
      matrix_view view{address, found.format, layout_id::rows, rows, width};
      const auto fills_tiles = [](int count) { return count % layout::tiles::height == 0; };
      if (processor_.gpu() && layout::tiles::suits(view) && std::ranges::all_of(own, fills_tiles))
        view.layout = layout_id::tiles;
      for (const int count : own) {
        for (int group = 0; group < groups; ++group, address += count * row_bytes)
          out_.loads.push_back({&found, address, view.layout, false, group * period + first, count});
        first += count;
      }
      return {as_meant(view, found)};
    };
    return {gather(0, std::span(runs).first(runs.size() - 1)), gather(period - runs.back(), std::span(runs).last(1))};
  }

  /// Only the kernels that fuse a step's hyper-connections read twelve bits, and those take only plain BF16.
  void choose_shortened(const std::string& hyper) {
    const auto& c = config_;
    if (processor_.plain_tokens == 0 || !op::read_streams::suits_sizes(processor_, c.streams, c.width, c.stream_rank))
      return;
    std::set<const gguf::tensor*> all;
    for (const char* part : {"_down", "_down_inject", "_inject", "_up"}) {
      if (has(hyper + part + ".bias")) return;
      const gguf::tensor* found = find(hyper + part + ".weight");
      if (!found) continue;
      if (found->format != format_id::bf16 || find_scale(file_, *found) || rotations_.listed().contains(found)) return;
      all.insert(found);
    }
    shortened_.merge(all);
  }

  read_weights read(const std::string& hyper, const std::string& plain, bool injects) {
    const auto& c = config_;
    if (c.stream_rank == 0) return {floats(plain + ".weight", {c.width}), {}, {}, {}};
    const int all = c.streams * c.width;
    const named_rows narrow{hyper + "_down", c.stream_rank};
    choose_shortened(hyper);
    const auto [down, inject] = injects
                                    ? matrices(hyper + "_down_inject", all, {narrow, {hyper + "_inject", c.streams}})
                                    : std::array{matrix(narrow.name, all, narrow.rows), projection{}};
    return {floats(hyper + "_norm.weight", {all}), down, matrix(hyper + "_up", c.stream_rank, all), inject};
  }

  op::rotary rotary(const rope_config& rope) {
    auto table = std::ranges::find(out_.ropes, rope, &rope_table::config);
    if (table == out_.ropes.end()) table = out_.ropes.insert(table, {rope, memory_.take<float>(rope.pairs)});
    if (!rope.local && has("rope_freqs.weight")) out_.rope_divisors = &require("rope_freqs.weight", {rope.pairs});
    return {table->frequencies, rope.pairs, rope.adjacent, rope_magnitude(rope)};
  }

  attention_weights attention(const attention_config& a) {
    const auto& c = config_;
    const int queries = a.heads * a.head_size, keys = a.kv_heads * a.head_size;
    const named_rows q{"attn_q", a.gated ? 2 * queries : queries}, k{"attn_k", keys};
    const auto [query, key, value] =
        a.keys_as_values ? std::array{matrix(q.name, c.width, q.rows), matrix(k.name, c.width, k.rows), projection{}}
                         : matrices("attn_qkv", c.width, {q, k, {"attn_v", keys}});
    attention_weights w{query, key, value, matrix("attn_output", queries, c.width), {}, {}};
    if (a.sinks) w.sinks = floats("attn_sinks.weight", {a.heads});
    if (a.head_norms) {
      w.query_gain = floats("attn_q_norm.weight", {a.head_size});
      w.key_gain = floats("attn_k_norm.weight", {a.head_size});
    }
    if (a.block_shift >= 0) {
      w.index_query = matrix("indexer.q_proj", c.width, c.index_heads * c.index_size);
      w.index_key = matrix("indexer.k_proj", c.width, c.index_size);
      w.index_query_gain = floats("indexer.q_norm.weight", {c.index_size});
      w.index_key_gain = floats("indexer.k_norm.weight", {c.index_size});
    } else if (c.index_heads > 0) {
      idle_prefixes_.push_back(prefix_ + "indexer.");  // The file asks for dense attention here.
    }
    return w;
  }

  delta_weights delta() {
    const auto& c = config_;
    const int heads = c.delta.value_heads, inner = heads * c.delta.size;
    const int groups = c.delta.key_heads, each = heads / groups, size = c.delta.size;
    const auto [qkv, gate] =
        c.delta.grouped && has("ssm_in.weight")
            ? interleaved("ssm_in", groups, {size, size, each * size, each * size})
            : matrices("attn_qkv_gate", c.width, {{"attn_qkv", c.delta.channels()}, {"attn_gate", inner}});
    const auto [beta, alpha] = c.delta.grouped
                                   ? interleaved("ssm_ba", groups, {each, each})
                                   : matrices("ssm_beta_alpha", c.width, {{"ssm_beta", heads}, {"ssm_alpha", heads}});
    return {qkv,
            gate,
            alpha,
            beta,
            matrix("ssm_out", inner, c.width),
            floats("ssm_conv1d.weight", {c.delta_taps, c.delta.channels()}),
            floats("ssm_a", {heads}),
            floats("ssm_dt.bias", {heads}),
            floats("ssm_norm.weight", {c.delta.size})};
  }

  ngram_weights ngrams() {
    const auto& c = config_;
    const int all = c.streams * c.width;
    return {matrix("ple_key", c.ngrams.width(), all), matrix("ple_value", c.ngrams.width(), c.width),
            floats("ple_norm_key.weight", {all}),     floats("ple_norm_query.weight", {all}),
            floats("ple_norm_conv.weight", {all}),    floats("ple_conv1d.weight", {c.ngrams.taps, all})};
  }

  /// A pruned model shares its draft head with the whole one, and runs as many of the head's experts as it has itself.
  std::int64_t stored_experts(const layer_config& own) const {
    const auto* router = own.drafts ? find("ffn_gate_inp.weight") : nullptr;
    return std::max<std::int64_t>(config_.experts, router ? router->shape[1] : 0);
  }

  projection router(std::int64_t stored) {
    return {rows_of(require_matrices("ffn_gate_inp.weight", {config_.width, stored}), 0, config_.experts),
            optional_bias("ffn_gate_inp", stored)};
  }

  post_norm_weights post_norms() {
    const auto gain = [&](const char* name) { return floats(name, {config_.width}); };
    post_norm_weights w;
    w.mixer_gain = gain("post_attention_norm.weight");
    w.ffn_gain = gain("post_ffw_norm.weight");
    if (has("layer_output_scale.weight")) w.scale = floats("layer_output_scale.weight", {1});
    if (config_.experts == 0) return w;
    w.dense_read = gain("ffn_norm.weight");
    w.router_read = gain("ffn_gate_inp.scale");
    w.dense_gain = gain("post_ffw_norm_1.weight");
    w.routed_gain = gain("post_ffw_norm_2.weight");
    return w;
  }

  layer_weights layer(const layer_config& own) {
    const auto& c = config_;
    layer_weights w;
    if (own.ngrams) w.ngrams = ngrams();
    w.mixer_read = read("hc_attn", "attn_norm", true);
    if (own.recurrent()) {
      w.delta = delta();
    } else {
      w.attention = attention(own.attention);
    }
    if (c.post_norms) w.post = post_norms();
    const bool beside = c.post_norms && c.experts > 0;
    w.ffn_read = read("hc_ffn", beside ? "pre_ffw_norm_2" : "ffn_norm", true);
    if (c.experts > 0) w.router = router(stored_experts(own));
    if (own.gated_shared) w.shared_gate = matrix("ffn_gate_inp_shexp", c.width, 1);
    if (own.dense_width > 0) {
      const std::string suffix = c.experts > 0 && !beside ? "_shexp" : "";
      mlp_weights& dense = beside ? w.post.dense : w.mlp;
      dense = mlp_weights{matrix("ffn_gate" + suffix, c.width, own.dense_width),
                          matrix("ffn_up" + suffix, c.width, own.dense_width),
                          matrix("ffn_down" + suffix, own.dense_width, c.width), own.form};
    }
    return w;
  }

  draft_weights draft() {
    const auto& c = config_;
    draft_weights w;
    w.embedding_gain = floats("nextn.enorm.weight", {c.width});
    w.hidden_gain = floats("nextn.hnorm.weight", {at(c.streams, c.width)});
    if (has("nextn.fc_embd.weight")) {
      w.embedding = matrix("nextn.fc_embd", c.width, c.width);
      w.hidden = matrix("nextn.fc_hidden", c.width, c.width);
    } else {
      const auto& both = require_matrices("nextn.eh_proj.weight", {at(2, c.width), c.width});
      if (c.width % info_of(both.format).weights_per_block != 0)
        throw unsupported(about("unsupported", both.name) + "has a block that lies in both halves of its rows");
      w.embedding = {rows_of(both, 0, c.width, {0, 2})};
      w.hidden = {rows_of(both, 0, c.width, {1, 2})};
    }
    if (c.stream_rank > 0 || has("nextn.shared_head_norm.weight"))
      w.output_read = read(has("nextn.hc_norm.weight") ? "nextn.hc" : "nextn.hc_head", "nextn.shared_head_norm", false);
    return w;
  }

  /// Part `part` of `parts` of each of `stored` experts in a tensor.
  static expert_source share_of(const gguf::tensor& all, std::int64_t stored, int part, int parts) {
    const std::uint64_t stride = all.bytes / stored;
    return {&all, part * stride / parts, stride, stride / parts};
  }

  /// For scales and biases that are used as they are stored.
  const gguf::tensor& require_terms(const std::string& name, const extents& shape, bool any_float) {
    const auto& found = require(name, shape);
    if (any_float ? !is_float(found.format) : found.format != format_id::f32) {
      throw unsupported(about("unsupported", found.name) + message("has the type ", gguf::type_name(found.format),
                                                                   ", not ", any_float ? "F32, F16 or BF16" : "F32"));
    }
    return found;
  }

  struct expert_part {
    op::expert_matrix* matrix;
    std::string name;
    int part = 0, parts = 1;  ///< Of each expert in the tensors of that name.
  };

  /// Appends matrices of one shape, then their biases, then their scales, so that a kernel may take them as one.
  void add_expert_parts(expert_layout& out, std::initializer_list<expert_part> all, int columns, int rows,
                        std::int64_t stored) {
    for (const auto& [matrix, name, part, parts] : all) {
      const auto& found = require_matrices(name + ".weight", {columns, at(parts, rows), stored});
      *matrix = {found.format, rows, columns, out.append(share_of(found, stored, part, parts), 16)};
    }
    for (const auto& [matrix, name, part, parts] : all) {
      if (!has(name + ".bias")) continue;
      const auto& found = require_terms(name + ".bias", {at(parts, rows), stored}, true);
      matrix->terms.bias = out.append(share_of(found, stored, part, parts), 16);
      matrix->terms.bias_format = found.format;
    }
    for (const auto& [matrix, name, part, parts] : all) {
      if (!has(name + ".scale")) continue;
      const bool shared = find(name + ".scale")->bytes == sizeof(float);
      const auto& found = require_terms(name + ".scale", {shared ? 1 : stored}, false);
      matrix->terms.scale = out.append({&found, 0, shared ? 0 : sizeof(float), sizeof(float)}, sizeof(float));
    }
  }

  expert_layout experts(std::int64_t stored) {
    const auto& c = config_;
    expert_layout out;
    const int parts = has("ffn_gate_up_exps.weight") ? 2 : 1;
    const expert_part gate{&out.gate, parts == 2 ? "ffn_gate_up_exps" : "ffn_gate_exps", 0, parts};
    const expert_part up{&out.up, parts == 2 ? "ffn_gate_up_exps" : "ffn_up_exps", parts - 1, parts};
    add_expert_parts(out, {gate, up}, c.width, c.expert_width, stored);
    add_expert_parts(out, {{&out.down, "ffn_down_exps"}}, c.expert_width, c.width, stored);
    out.bytes = round_up<std::int64_t>(out.bytes, arena::alignment);

    const gguf::tensor &of_gate = *find(gate.name + ".weight"), &of_up = *find(up.name + ".weight");
    if (const auto& listed = rotations_.listed(); listed.contains(&of_gate) != listed.contains(&of_up))
      rotations_.refuse_tensor(listed.contains(&of_gate) ? of_gate : of_up, "but experts' gate and up share one input");
    for (const gguf::tensor* each : {&of_gate, &of_up}) {
      if (const rotation_table* table = rotation_of(*each)) out.rotation = {table->address, rotations_.block()};
    }
    if (const rotation_table* table = rotation_of(*find("ffn_down_exps.weight"))) {
      out.hidden_rotation = {table->address, rotations_.block()};
      out.hidden_factors = table->values;
    }
    return out;
  }

  const gguf::tensor* ngram_table() {
    const auto& ngrams = config_.ngrams;
    const std::string name = "per_layer_token_embd.weight";
    if (!has(name)) {
      throw damaged_file(about("incomplete", name) +
                         "is missing. If the model was published without its n-gram table, as those named -noPLE are, "
                         "name a GGUF file that has it with --ngram-table");
    }
    const auto& table = require_table("per_layer_token_embd", {ngrams.row_width, file_.find(name)->shape[1]}, true);
    const std::uint64_t rows = table.shape[1];
    for (int head = 0; head < ngrams.heads(); ++head) {
      if (ngrams.head_rows[head] > rows || ngrams.head_offsets[head] > rows - ngrams.head_rows[head]) {
        throw damaged_file(about("damaged", name) + message("has ", rows, " rows, too few for n-gram head ", head));
      }
    }
    return &table;
  }

  /// Dropping a bias or a scale in silence would give wrong text.
  void refuse_unused() {
    const bool joined = file_.find(message("blk.", config_.main_layers(), ".nextn.enorm.weight")) != nullptr;
    for (int l = 0; l < std::max(config_.draft_layers, joined ? 1 : 0); ++l)
      idle_prefixes_.push_back(message("blk.", config_.main_layers() + l, "."));
    for (const auto& each : file_.tensors()) {
      const auto covers = [&](const std::string& prefix) { return each.name.starts_with(prefix); };
      if (used_.contains(&each) && rotations_.listed().contains(&each) && !rotated_.contains(&each))
        rotations_.refuse_tensor(each, "which is no matrix of a product");
      // An `input_scale` is for rounding activations to 4 or 8 bits of float, which is not done.
      if (!used_.contains(&each) && std::ranges::none_of(idle_prefixes_, covers) &&
          !each.name.ends_with(".input_scale")) {
        throw unsupported(about("unsupported", quote(each.name)) + "has no use in the architecture " +
                          config_.architecture);
      }
    }
  }

  const gguf::model& file_;
  const model_config& config_;
  target processor_;
  arena& memory_;
  model_weights out_;
  std::string prefix_;
  rotation_keys rotations_{file_};
  std::set<const gguf::tensor*> used_, rotated_, shortened_;
  /// From the start: encoders of images and sound, a draft head under Ollama's names, and heads that give no text.
  std::vector<std::string> idle_prefixes_{"v.", "mm.", "a.", "mtp.", "cls.", "dense_2."};
};

model_weights bind_weights(const gguf::model& file, const model_config& config, target processor, arena& memory) {
  return weight_binder(file, config, processor, memory).bind(true);
}

model_weights check_weights(const gguf::model& file, const model_config& config) {
  auto memory = arena::counting();
  return weight_binder(file, config, {}, memory).bind(false);
}

void check_draft_weights(const gguf::model& file, const model_config& config) {
  auto memory = arena::counting();
  weight_binder(file, config, {}, memory).check_draft_head();
}

}  // namespace moraine::detail
