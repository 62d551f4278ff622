// Whole models with scales, rotations, NVFP4 and Gyro's types, and with their n-gram table in FP8 or in another file.
#include <numeric>

#include "model/variants.hpp"
#include "moraine/format/decode.hpp"
#include "moraine/model/buffers.hpp"

namespace moraine::test {
namespace {

using stored_tensor = variant::stored_tensor;

std::vector<float> values_in(const stored_tensor& tensor) {
  const auto& shape = tensor.header.shape;
  std::vector<float> values(shape[0] * shape[1] * shape[2]);
  decode(tensor.header.format, reinterpret_cast<const std::byte*>(tensor.bytes.data()), values);
  return values;
}

stored_tensor in_f32(const std::string& name, std::array<std::int64_t, 4> shape, const std::vector<float>& values) {
  return {{name, shape, format_id::f32}, {reinterpret_cast<const char*>(values.data()), 4 * values.size()}};
}

stored_tensor in_q8_0(const std::string& name, std::array<std::int64_t, 4> shape, const std::vector<float>& values) {
  std::string bytes(values.size() / group_size * 34, '\0');
  char* out = bytes.data();
  for (const float* group = values.data(); group != values.data() + values.size(); group += group_size) {
    float most = 1e-4F;
    for (int i = 0; i < group_size; ++i) most = std::max(most, std::abs(group[i]));
    const std::uint16_t bits = to_f16(most / 126.5F);
    const float scale = from_f16(bits);
    out = std::copy_n(reinterpret_cast<const char*>(&bits), 2, out);
    for (int i = 0; i < group_size; ++i) *out++ = static_cast<char>(std::lrint(group[i] / scale));
  }
  return {{name, shape, format_id::q8_0}, bytes};
}

std::string beside(const std::string& weights, const char* ending) {
  return weights.substr(0, weights.rfind('.')) + ending;
}

/// A model with the keys of a rotation, and ways to change its tensors to match.
class rotated_variant : public variant {
 public:
  rotated_variant(const tiny_model& original, int block) : variant(original), block_(block) {
    values().erase("split.count");
  }

  void set_key(const std::string& key, const auto& value) { values()["prism.hadamard." + key] = gguf_encode(value); }

  /// Lists a tensor, and returns the signs of its rows.
  const std::vector<int>& list(const std::string& name) {
    const auto columns = static_cast<int>(tensors.at(name).header.shape[0]);
    std::vector<int>& own = signs_[columns];
    while (std::ssize(own) < columns) own.push_back(random() % 2 == 0 ? 1 : -1);
    names_.push_back(name);
    std::vector<int> widths, all;
    for (const auto& [width, signs] : signs_)
      widths.push_back(width), all.insert(all.end(), signs.begin(), signs.end());
    set_key("version", 1U);
    set_key("block_size", static_cast<std::uint32_t>(block_));
    set_key("transform", std::string("normalized-sylvester-walsh-hadamard"));
    set_key("axis", std::string("input-last-dimension"));
    set_key("sign_mode", std::string("explicit"));
    set_key("sign_widths", widths);
    set_key("sign_values", all);
    set_key("weight_names", names_);
    return own;
  }

  /// The normalized matrix, which is its own inverse, on each block.
  void hadamard(std::vector<float>& all) const {
    const float gain = 1 / std::sqrt(static_cast<float>(block_));
    for (float *x = all.data(), *end = x + all.size(); x != end; x += block_) {
      for (int step = 1; step < block_; step *= 2) {
        for (int i = 0; i < block_; i = (i + step + 1) & ~step) {
          const float low = x[i], high = x[i + step];
          x[i] = low + high, x[i + step] = low - high;
        }
      }
      for (int i = 0; i < block_; ++i) x[i] *= gain;
    }
  }

  /// Gives a tensor, or each of its experts, a scale from a quarter of `middle` to four times it.
  std::vector<float> add_scales(const std::string& name, float middle) {
    std::vector<float> scales(tensors.at(name).header.shape[2]);
    for (float& each : scales) each = middle * std::exp2(static_cast<float>(random() % 17) / 4 - 2);
    for (const char* ending : {".scale", ".input_scale"})
      tensors[beside(name, ending)] = in_f32(beside(name, ending), {std::ssize(scales), 1, 1, 1}, scales);
    return scales;
  }

  std::mt19937 random{7};

 private:
  int block_;
  std::map<int, std::vector<int>> signs_;
  std::vector<std::string> names_;
};

/// `values` holds as many equal parts as there are `factors`.
void scale_parts(std::vector<float>& values, const std::vector<float>& factors, bool divide) {
  float* next = values.data();
  for (const float each : factors) {
    for (float* end = next + values.size() / factors.size(); next != end; ++next) *next *= divide ? 1 / each : each;
  }
}

void apply_signs(std::vector<float>& values, const std::vector<int>& signs) {
  const int* sign = signs.data();
  for (float *row = values.data(), *end = row + values.size(); row != end; row += signs.size()) {
    for (std::size_t i = 0, columns = signs.size(); i < columns; ++i) row[i] *= static_cast<float>(sign[i]);
  }
}

/// The same model as a fixture, with every matrix scaled and rotated. Quantized ones become Q8_0.
class restated_fixture : rotated_variant {
 public:
  restated_fixture(const tiny_model& original, int block) : rotated_variant(original, block) {
    for (const auto& [name, before] : std::map(tensors)) {
      const auto& shape = before.header.shape;
      const bool matrix = shape[1] > 1 || name.ends_with("ffn_gate_inp_shexp.weight");
      if (!matrix || name.ends_with("conv1d.weight") || name.find("norm") != std::string::npos) continue;
      const bool table = name.ends_with("token_embd.weight");
      auto all = values_in(before);
      scale_parts(all, add_scales(name, 0.1F), true);
      if (!table && shape[0] % block == 0) {
        apply_signs(all, list(name));
        hadamard(all);
      }
      tensors[name] = (table || is_float(before.header.format) ? in_f32 : in_q8_0)(name, shape, all);
    }
    model = write("restated.gguf");
    model.limit = original.limit;
    text = {original.samples[0], fixture(original.folder.string()) / original.samples[0]};
  }

  tiny_model model;
  std::optional<sample> text;
};

/// One layer of random blocks, and the logits of the same model in floats, without scales or rotations. A token's id
/// alone decides its experts, so rounding cannot change them.
class drawn_model : rotated_variant {
 public:
  static constexpr int width = 256, hidden = 128, experts = 24, used = 3;

  /// The matrices take the formats in turn, from the experts' gate, up and down on.
  drawn_model(const std::vector<format_id>& formats, bool rotates) : rotated_variant(qwen3moe, 128) {
    variant twin(qwen3moe);
    for (variant* each : {static_cast<variant*>(this), &twin}) reshape(*each);
    values()["agention.trellis.state_bits"] = gguf_encode(15U);
    int drawn = 0;
    for (const auto& [name, shape] : std::initializer_list<std::pair<std::string, std::array<std::int64_t, 4>>>{
             {"blk.0.ffn_gate_exps.weight", {width, hidden, experts, 1}},
             {"blk.0.ffn_up_exps.weight", {width, hidden, experts, 1}},
             {"blk.0.ffn_down_exps.weight", {hidden, width, experts, 1}},
             {"blk.0.attn_q.weight", {width, 512, 1, 1}},
             {"blk.0.attn_k.weight", {width, 256, 1, 1}},
             {"blk.0.attn_v.weight", {width, 256, 1, 1}},
             {"blk.0.attn_output.weight", {512, width, 1, 1}},
             {"output.weight", {width, vocabulary, 1, 1}}}) {
      tensors[name] = draw({name, shape, formats[drawn++ % formats.size()]});
      auto all = values_in(tensors[name]);
      // Each product keeps the size of its input, within what the scales add. Attention stays below the embedding.
      const double size = std::sqrt(std::inner_product(all.begin(), all.begin() + 4096, all.begin(), 0.0) / 4096);
      auto scales = add_scales(name, static_cast<float>(1 / (size * std::sqrt(shape[0]))));
      if (shape[2] == 1) {
        scales = {static_cast<float>((name == "output.weight" ? logit_deviation : 0.7) / (size * std::sqrt(shape[0])))};
        tensors[beside(name, ".scale")] = in_f32(beside(name, ".scale"), {1, 1, 1, 1}, scales);
      }
      scale_parts(all, scales, false);
      if (rotates) {
        hadamard(all);
        apply_signs(all, list(name));
      }
      twin.tensors[name] = in_f32(name, shape, all);
    }
    model = write("drawn.gguf");
    text.emplace("drawn", std::vector<token>{});
    for (int i = 0; i < 200; ++i) text->tokens.push_back(static_cast<token>(random() % (experts / used)));
    with_session(twin.write("twin.gguf"), {}, [&](session& s) { text->logits = s.logits_of(text->tokens, {200}); });
    model.limit = eight_bit_activations;
  }

  tiny_model model;
  std::optional<sample> text;

 private:
  static constexpr int vocabulary = 384;

  static void reshape(variant& target) {
    for (const auto& [key, value] : {std::pair{"block_count", 1},
                                     {"embedding_length", width},
                                     {"expert_count", experts},
                                     {"expert_feed_forward_length", hidden}})
      target.set(key, static_cast<std::uint32_t>(value));
    std::erase_if(target.tensors, [](const auto& each) { return each.first.starts_with("blk.1."); });
    const auto put = [&](const char* name, std::int64_t rows, const std::vector<float>& values) {
      target.tensors[name] = in_f32(name, {width, rows, 1, 1}, values);
    };
    for (const char* name : {"blk.0.attn_norm.weight", "blk.0.ffn_norm.weight", "output_norm.weight"})
      put(name, 1, std::vector<float>(width, 1));
    std::mt19937 signs(5);
    std::vector<float> embedding(at(vocabulary, width)), router(at(experts, width));
    for (float& each : embedding) each = signs() % 2 == 0 ? 1 : -1;
    for (int i = 0; i < experts * width; ++i) router[i] = embedding[i / width / used * width + i % width] / 16;
    put("token_embd.weight", vocabulary, embedding);
    put("blk.0.ffn_gate_inp.weight", experts, router);
  }

  /// The scales of its blocks lie within a factor of two.
  stored_tensor draw(const gguf::tensor& header) {
    const format_info& format = info_of(header.format);
    std::string bytes(format.row_bytes(header.shape[0]) * header.shape[1] * header.shape[2], '\0');
    for (char& each : bytes) each = static_cast<char>(random());
    for (std::size_t block = 0; block < bytes.size(); block += format.block_bytes) {
      if (format.id != format_id::nvfp4) bytes[block + 1] = static_cast<char>((bytes[block + 1] & 0x83) | 0x2c);
      for (int i = 0; format.id == format_id::nvfp4 && i < 4; ++i)
        bytes[block + i] = static_cast<char>((bytes[block + i] & 7) | 0x70);
    }
    return {header, bytes};
  }
};

/// Whole, in odd chunks and token by token, with the experts in each tier.
void check_every_way(const tiny_model& model, const sample& text, int device) {
  using enum share;
  std::vector<setting> plans{{.device = device},
                             {.device = device, .vram = none, .ram = none, .batch = 13, .span = 50}};
  if (device != cpu_device) {
    plans.push_back({.device = device, .vram = some, .checks = {.separate_buffers = true}});
    plans.push_back({.device = device, .vram = none, .deterministic = true});
    plans.push_back({.device = device, .plain_tokens = logit_batch + 1});
    plans.push_back({.device = device, .vram = some, .ram = some, .batch = 60, .plain_tokens = logit_batch + 1});
  }
  for (const setting& how : plans) {
    with_session(model, how, [&](session& s) {
      for (const auto& [sizes, most] : {std::pair{std::vector{200}, 200}, {odd_sizes, 100}, {std::vector{1}, 24}}) {
        s.scenario = message("in steps from ", sizes[0], " on");
        reader r = s.open(text);
        s.read(r, sizes, most);
        s.finish(r);
      }
    });
  }
}

void check_restated_fixtures(int device) {
  for (const auto& [original, block] : {std::pair{&qwen4exp, 32}, {&qwen4exp_mixed, 64}}) {
    const restated_fixture restated(*original, block);
    check_every_way(restated.model, *restated.text, device);
  }
}

void check_drawn(const std::vector<format_id>& formats, bool rotates, int device) {
  const drawn_model drawn(formats, rotates);
  check_every_way(drawn.model, *drawn.text, device);
}

void check_gyro(int device) {
  using enum format_id;
  check_drawn({tqk6, tqk6, tqk7, tqk4, tqk5, tq2_t, tqp5, tqp6}, true, device);
  check_drawn({tqp7, tq2_t, tqp5, nvfp4}, true, device);
}

std::vector<float> short_logits(const gguf::model& file) {
  const wishes wanted{.devices = {cpu_device}, .context = 256, .threads = 1};
  const auto engine = load_runner(file, make_plan(file, survey_machine(wanted), wanted), {});
  const sample text{"short", fixture("qwen4exp-tiny/short")};
  std::vector<float> all;
  engine->step(
      std::array{segment{engine->open(), text.tokens, static_cast<int>(text.tokens.size())}},
      {.logits = [&](int, int, std::span<const float> row) { all.insert(all.end(), row.begin(), row.end()); }});
  return all;
}

gguf::model opened(const tiny_model& written) { return gguf::model(written.folder / written.file); }

constexpr const char* table_name = "per_layer_token_embd.weight";

}  // namespace

BOOST_AUTO_TEST_SUITE(stored_formats)

BOOST_AUTO_TEST_CASE(scaled_and_rotated_fixtures) { check_restated_fixtures(cpu_device); }
BOOST_AUTO_TEST_CASE(nvfp4) { check_drawn({format_id::nvfp4}, false, cpu_device); }
BOOST_AUTO_TEST_CASE(gyro) { check_gyro(cpu_device); }

BOOST_AUTO_TEST_CASE(an_fp8_table_from_another_file) {
  variant whole(qwen4exp), table(qwen4exp);
  std::erase_if(table.tensors, [](const auto& each) { return each.first != table_name; });
  stored_tensor& rows = table.tensors.at(table_name);
  rows.header.format = format_id::f8_e4m3;
  rows.bytes.resize(rows.bytes.size() / 2);
  for (char& each : rows.bytes) each = static_cast<char>(each & 0xf7);  // No NaN.
  constexpr float scale = 0.003F;
  table.tensors["per_layer_token_embd.scale"] = in_f32("per_layer_token_embd.scale", {1, 1, 1, 1}, {scale});
  auto decoded = values_in(rows);
  scale_parts(decoded, {scale}, false);
  whole.tensors[table_name] = in_f32(table_name, rows.header.shape, decoded);
  const auto expected = short_logits(opened(whole.write("whole.gguf")));

  whole.tensors.erase(table_name);
  gguf::model file = opened(whole.write("model-noPLE.gguf"));
  const auto path_of = [](const tiny_model& written) { return written.folder / written.file; };
  BOOST_TEST(check_model(file).layers == 4);
  check_refused<damaged_file>([&] { short_logits(file); }, {table_name, "--ngram-table"});
  check_refused<unsupported>([&] { add_ngram_table(file, file.path()); }, {"lacks", table_name});
  gguf::model other = opened({fixture(qwen3.folder.string()), qwen3.file, {}});
  check_refused<unsupported>([&] { add_ngram_table(other, path_of(table.write("table.gguf"))); }, {"no use"});
  table.set("ple.head_offsets", std::vector<std::uint64_t>(16));
  check_refused<unsupported>([&] { add_ngram_table(file, path_of(table.write("foreign.gguf"))); }, {"head_offsets"});
  table.values().clear();
  add_ngram_table(file, path_of(table.write("bare.gguf")));
  BOOST_TEST((short_logits(file) == expected));
}

BOOST_AUTO_TEST_CASE(identity_signs_are_ones) {
  rotated_variant model(qwen3moe, 32);
  const std::size_t columns = model.list("output.weight").size();
  model.set_key("sign_values", std::vector<int>(columns, 1));
  const auto expected = short_logits(opened(model.write("explicit.gguf")));
  model.set_key("sign_mode", std::string("identity"));
  for (const char* key : {"prism.hadamard.sign_widths", "prism.hadamard.sign_values"}) model.values().erase(key);
  BOOST_TEST((short_logits(opened(model.write("identity.gguf"))) == expected));
}

BOOST_AUTO_TEST_CASE(what_cannot_be_computed_is_refused) {
  const auto refused = [](std::string_view words, const std::function<void(rotated_variant&)>& change) {
    rotated_variant model(qwen3moe, 32);
    model.list("blk.0.attn_q.weight");
    model.set_key("tied_output", false);
    change(model);
    check_refused<error>([&] { check_model(opened(model.write("bad.gguf"))); }, {"bad.gguf", words});
  };
  const auto with_key = [&](const std::string& key, const auto& value, const std::string& then = "") {
    refused("prism.hadamard." + key + then, [&](rotated_variant& model) { model.set_key(key, value); });
  };
  using names = std::vector<std::string>;
  with_key("version", 2U, " is 2");
  with_key("tied_output", true);
  with_key("gdn_v_grouped", true);
  with_key("inverse_weight_names", names{"token_embd.weight"});
  for (const char* key : {"transform", "axis", "sign_mode"}) with_key(key, std::string("other"), " is \"other\"");
  for (const std::uint32_t size : {0U, 48U, 256U, 1U << 31}) with_key("block_size", size, message(" is ", size));
  with_key("sign_widths", std::vector{64, 64}, " has 64 twice");
  with_key("sign_widths", std::vector{-1, 129}, " has -1");
  with_key("sign_widths", std::vector{32, 96}, " lacks 128");
  with_key("sign_values", std::vector<int>(128), " has a value");
  for (const int count : {127, 129}) with_key("sign_values", std::vector<int>(count, 1), message(" has ", count));
  for (const std::string name : {"absent", "token_embd.weight", "blk.0.attn_norm.weight", "blk.1.ffn_up_exps.weight"})
    with_key("weight_names", names{name}, " has \"" + name);
  refused("prism.hadamard.version", [](rotated_variant& model) { model.values().erase("prism.hadamard.version"); });

  const auto with_tensor = [&](const std::string& name, std::int64_t count, format_id id, std::string_view words) {
    refused(words, [&](rotated_variant& model) {
      model.tensors[name] = {{name, {count, 1, 1, 1}, id}, std::string(info_of(id).row_bytes(count), '\0')};
    });
  };
  with_tensor("blk.0.attn_q.scale", 512, format_id::f32, "attn_q.scale");
  with_tensor("blk.0.ffn_up_exps.scale", 7, format_id::f32, "ffn_up_exps.scale has the shape 7");
  with_tensor("blk.0.ffn_up_exps.scale", 8, format_id::f16, "ffn_up_exps.scale has the type F16");
  with_tensor("token_embd.scale", 2, format_id::f32, "token_embd.scale has the shape 2");
  refused("output.weight has the type F8_E4M3", [](rotated_variant& model) {
    stored_tensor& output = model.tensors.at("output.weight");
    output.header.format = format_id::f8_e4m3;
    output.bytes.resize(output.bytes.size() / 2);
  });
}

BOOST_AUTO_TEST_SUITE_END()

BOOST_AUTO_TEST_SUITE(gpu)

BOOST_AUTO_TEST_CASE(scaled_and_rotated_fixtures) { check_restated_fixtures(0); }
BOOST_AUTO_TEST_CASE(nvfp4) { check_drawn({format_id::nvfp4}, false, 0); }
BOOST_AUTO_TEST_CASE(gyro) { check_gyro(0); }

BOOST_AUTO_TEST_SUITE_END()

}  // namespace moraine::test
